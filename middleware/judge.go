package middleware

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/internal/cachekey"
	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/httpcache"
	"github.com/breakwater/breakwater/internal/readthrough"
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/tag"
)

// maxHeaderSize bounds the bytes of the headers that are stored with an answer.
const maxHeaderSize = 32 << 10

// judge decides who may have the answer of a call that ran to its end.
func (l *loader) judge(oldTags []tag.Tag) readthrough.Result {
	c, cache := l.call, l.p.cache
	h := httpcache.Header(c.answer.Fields)
	why := cmp.Or(cache.rules.Personal(h), overLimit(c.answer))
	if c.wentRound() {
		why = reason.SetCookie
	}
	if c.failure != nil {
		return l.failed(h, why)
	}

	status := cmp.Or(c.answer.Status, http.StatusOK)
	null := adapter.NotFound(status) || cache.NotFound != nil && status < 300 && l.saysNotFound(status, h)
	if null || adapter.NotFound(c.result.Status) {
		l.countNotFound()
	}
	tags, tagsFit := answerTags(c.answer.Tags)
	tags = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.job.Tags, oldTags, tags))))
	verdict := cache.rules.Judge(httpcache.Answer{Status: status, Header: h, Null: null, Asked: c.began, Received: time.Now()})
	switch {
	case why != "":
		return l.private(why)
	case c.result.Err != nil, c.answer.Regretted, c.result.Aborted && !null && !l.revalidated:
		return l.private(reason.Error)
	case !verdict.Reusable:
		return l.private(reason.Status)
	case !tagsFit || len(tags) > maxEntryTags:
		return l.private(reason.Tags)
	}

	e := l.entry(h)
	e.Status, e.Null, e.Tags, e.NeverStale, e.Deadlines = status, null, tags, verdict.NeverStale, verdict.Deadlines
	if !l.forkable { // nothing could reload it in the background
		e.Revalidate = e.Fresh
	}
	if !verdict.Storable || cache.Strict {
		return readthrough.Result{Kind: readthrough.Shared, Entry: e, Momentary: verdict.Momentary || cache.Strict}
	}
	complete(e, h, c.contentType != "")
	return readthrough.Result{Kind: readthrough.Stored, Entry: e, Momentary: verdict.Momentary}
}

func (l *loader) private(why reason.Reason) readthrough.Result {
	l.why = why
	return readthrough.Result{Kind: readthrough.Private}
}

// failed gives those who wait the failure, with the handler's answer unless it is personal or broken.
func (l *loader) failed(h http.Header, personal reason.Reason) readthrough.Result {
	c := l.call
	result := readthrough.Result{Kind: readthrough.Failed, Err: c.failure}
	if personal == "" && !c.failure.broken {
		result.Entry = l.entry(h)
	}
	return result
}

// entry returns the call's answer as others may see it.
func (l *loader) entry(h http.Header) *entry.Entry {
	a := l.call.answer
	e := &entry.Entry{Status: a.Status, Fields: httpcache.EndToEnd(a.Fields, h), Body: bytes.Clone(a.Body)}
	if e.Vary = httpcache.Vary(h, l.p.cache.key.Settles, l.outerVary...); e.Vary != "" {
		variant := cachekey.VariantOf(e.Vary, l.header)
		e.Variant = string(variant[:])
	}
	return e
}

// complete adds what the server would have, and what lets HEAD and conditional
// requests be answered without the body.
func complete(e *entry.Entry, h http.Header, typed bool) {
	if _, said := h["Content-Type"]; !said && !typed && len(e.Body) > 0 && h.Get("Content-Encoding") == "" {
		e.Fields = append(e.Fields, entry.Field{Name: "Content-Type", Values: []string{http.DetectContentType(e.Body)}})
	}
	if _, dated := h["Date"]; !dated && h.Get("Expires") != "" { // against a later Date, its Age would count twice
		e.Fields = append(e.Fields, entry.Field{Name: "Date", Values: []string{time.Now().UTC().Format(http.TimeFormat)}})
	}
	if e.MadeETag = e.Status == http.StatusOK && !e.Null && h.Get("Etag") == ""; e.MadeETag {
		e.Fields = append(e.Fields, entry.Field{Name: "Etag", Values: []string{httpcache.ETag(e.Body)}})
	}
}

// holds keeps a flushed answer in the buffer if it may yet be stored or shared.
// A reverse proxy flushes every answer of unknown length.
func (l *loader) holds(a capture.Answer) bool {
	cache, h, now := l.p.cache, httpcache.Header(a.Fields), time.Now()
	v := cache.rules.Judge(httpcache.Answer{Status: a.Status, Header: h, Null: adapter.NotFound(a.Status), Asked: now, Received: now})
	return a.Status == http.StatusNotModified || v.Storable && cache.rules.Personal(h) == ""
}

// saysNotFound asks the user's function, away from any request that could recover its panic.
func (l *loader) saysNotFound(status int, h http.Header) (null bool) {
	defer func() {
		if v := recover(); v != nil {
			l.p.logPanic("Cache.NotFound panicked", v)
		}
	}()
	return l.p.cache.NotFound(status, h, l.call.answer.Body)
}

func (l *loader) countNotFound() {
	l.p.tally.NullLoad(l.job.Key)
	if f := l.p.exists.filter; f != nil {
		f.CountFalsePositive()
	}
}

// overLimit finds what an entry has no room for.
func overLimit(a capture.Answer) reason.Reason {
	size := 0
	for _, f := range a.Fields {
		size += len(f.Name)
		for _, v := range f.Values {
			size += len(": \r\n") + len(v)
		}
	}
	switch {
	case size > maxHeaderSize:
		return reason.HeaderSize
	case len(a.Trailers) > 0:
		return reason.Trailers
	}
	return ""
}

// cutOff reports whether a body is not as long as its header says.
func cutOff(a capture.Answer, method string) bool {
	length, err := strconv.Atoi(httpcache.Header(a.Fields).Get("Content-Length"))
	bodiless := method == http.MethodHead || a.Status == http.StatusNotModified || a.Status == http.StatusNoContent
	return err == nil && !bodiless && length != len(a.Body)
}
