package middleware

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/httpcache"
	"github.com/breakwater/breakwater/internal/reason"
)

// A cacheStatus is our member of the Cache-Status header (RFC 9211). Responses
// share it, and never change it.
type cacheStatus []string

func status(parameters string) cacheStatus { return cacheStatus{"Breakwater; " + parameters} }

var (
	statusHit         = status("hit")
	statusStale       = status("hit; detail=stale")
	statusStandIn     = status("fwd=stale; detail=stale-if-error")
	statusCollapsed   = status("fwd=miss; collapsed")
	statusMiss        = status("fwd=miss")
	statusStored      = status("fwd=miss; stored")
	statusRevalidated = status("fwd=miss; fwd-status=304; stored")
	statusWrite       = status("fwd=method")
)

func statusBypass(why reason.Reason) cacheStatus {
	if why == "" {
		return statusMiss
	}
	return status("fwd=bypass; detail=" + string(why))
}

// mark gives the answer of a caching policy its Cache-Status.
func (q *request) mark(s cacheStatus) {
	if q.p.cache != nil {
		capture.Add(q.w.Header(), "Cache-Status", s)
	}
}

// answer sends an entry that some other request loaded.
func (q *request) answer(e *entry.Entry, s cacheStatus) {
	h := q.w.Header()
	alone := len(h) == 0 && e.Value("Cache-Status") == ""
	if capture.Apply(h, e.Fields); alone { // spares a lookup
		h["Cache-Status"] = s
	} else {
		capture.Add(h, "Cache-Status", s)
	}
	h["Age"] = q.p.guard.numerals.of(max(q.now-e.Born, 0) / 1000)
	q.send(e)
}

// send writes as much of an entry as the request asks for. Its fields have been applied.
func (q *request) send(e *entry.Entry) {
	switch {
	case httpcache.Conditional(q.r.Header) && e.Status == http.StatusOK && !e.Null && q.r.Method != http.MethodPost:
		q.sendConditionally(e)
	case q.r.Method == http.MethodHead:
		if len(e.Body) > 0 {
			q.w.Header()["Content-Length"] = q.p.guard.numerals.of(int64(len(e.Body)))
		}
		q.w.WriteHeader(e.Status)
	default:
		q.w.WriteHeader(e.Status)
		if len(e.Body) > 0 {
			_, _ = q.w.Write(e.Body) // fails only if the client has gone
		}
	}
}

func (q *request) sendConditionally(e *entry.Entry) {
	r, h, body := q.r, q.w.Header(), e.Body
	switch ranges := r.Header.Get("Range"); {
	case ranges != "" && !q.divisible(e):
		r = r.Clone(r.Context())
		r.Header.Del("Range")
	case strings.Contains(ranges, ","):
		body = bytes.Clone(body) // several ranges are read by a goroutine that can outlast the request
	}
	if _, typed := h["Content-Type"]; !typed && e.Value("Content-Encoding") != "" {
		h["Content-Type"] = nil // or it would be guessed from the encoded bytes
	}
	modified, _ := http.ParseTime(e.Value("Last-Modified")) // the zero time means unknown
	delete(h, "Content-Length")
	http.ServeContent(q.w, r, "", modified, bytes.NewReader(body))
}

// divisible reports whether part of e may be sent. Not if outer middleware shows
// that it will compress the part: a range counts the bytes of the encoded whole.
func (q *request) divisible(e *entry.Entry) bool {
	h := q.w.Header()
	switch {
	case httpcache.Lists(h["Accept-Ranges"], "none"):
		return false
	case e.Value("Content-Encoding") != "":
		return true
	}
	negotiated := httpcache.Lists(h["Vary"], "Accept-Encoding") && !strings.Contains(e.Vary, "Accept-Encoding")
	compressed := h.Get("Content-Encoding") != "" || negotiated && strings.Contains(q.r.Header.Get("Accept-Encoding"), "gzip")
	return !compressed
}
