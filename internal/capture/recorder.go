// Package capture records what a handler writes, so that it runs at its own
// speed and not the client's, and so that its answer can be kept.
package capture

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/reason"
)

// ErrNoClient fails the writes of an answer that cannot be buffered and has nobody to go to.
var ErrNoClient = errors.New("breakwater: no client is waiting for this answer")

// Sink is where an answer goes when it cannot wait in the buffer. Its methods
// are called on the handler's goroutine.
type Sink interface {
	// Holds reports whether a flushed answer should stay in the buffer.
	Holds(Answer) bool
	// Open returns the client's writer, or nil if there is none. It is called at most once.
	Open(a Answer, why reason.Reason) http.ResponseWriter
}

// Answer is what a handler wrote.
type Answer struct {
	Status int // 0 if it wrote nothing
	// Fields are the headers that it set, as they stood when it wrote the status.
	Fields   []entry.Field
	Body     []byte
	Trailers []entry.Field
	// Tags are the lines of Cache-Tag, which Fields leaves out.
	Tags []string
	// Regretted says that it tried to write an error status when that was too late.
	Regretted bool
}

// Recorder is the http.ResponseWriter that a handler gets.
type Recorder struct {
	sink         Sink
	limit        int
	header, base http.Header
	answer       Answer

	opened                      bool
	client                      http.ResponseWriter // nil if opened in vain
	readDeadline, writeDeadline *time.Time          // set before opening
}

// New returns a recorder that buffers up to limit bytes of body. The handler
// sees the headers that outer middleware has set so far.
func New(outer http.Header, limit int, sink Sink) *Recorder {
	base := inherit(outer)
	return &Recorder{sink: sink, limit: limit, base: base, header: base.Clone()}
}

// Header implements http.ResponseWriter.
func (r *Recorder) Header() http.Header { return r.header }

// WriteHeader implements http.ResponseWriter. Informational answers are dropped.
func (r *Recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %v", status)) // as net/http does
	}
	if r.answer.Status != 0 && status >= http.StatusBadRequest && status != r.answer.Status {
		r.answer.Regretted = true
	}
	if r.answer.Status != 0 || status < 200 && status != http.StatusSwitchingProtocols {
		return
	}
	r.answer.Status = status
	r.snapshot()
	if status == http.StatusSwitchingProtocols || isStream(r.header.Get("Content-Type")) {
		r.open(reason.Stream)
	} else if n, _ := strconv.Atoi(r.header.Get("Content-Length")); n > r.limit {
		r.open(reason.Large)
	}
}

// Write implements http.ResponseWriter.
func (r *Recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if len(r.answer.Body)+len(p) > r.limit {
		r.open(reason.Large)
	}
	switch {
	case r.client != nil:
		return r.client.Write(p)
	case r.opened:
		return 0, ErrNoClient
	case r.answer.Status == http.StatusNoContent || r.answer.Status == http.StatusNotModified:
		return 0, http.ErrBodyNotAllowed
	}
	r.answer.Body = append(r.answer.Body, p...)
	return len(p), nil
}

// Flush implements http.Flusher.
func (r *Recorder) Flush() { _ = r.FlushError() }

// FlushError is Flush as http.ResponseController prefers it.
func (r *Recorder) FlushError() error {
	r.WriteHeader(http.StatusOK)
	if !r.opened && r.sink.Holds(r.answer) {
		return nil
	}
	if r.open(reason.Stream); r.client == nil {
		return ErrNoClient
	}
	return http.NewResponseController(r.client).Flush()
}

// Hijack implements http.Hijacker.
func (r *Recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if r.open(reason.Stream); r.client == nil {
		return nil, nil, ErrNoClient
	}
	if lazy, ok := r.client.(interface{ WriteHeaderNow() }); ok && r.answer.Status != 0 {
		lazy.WriteHeaderNow() // Gin's writer has only noted the 101
	}
	return http.NewResponseController(r.client).Hijack()
}

// SetReadDeadline serves http.ResponseController. It takes effect on passing through.
func (r *Recorder) SetReadDeadline(t time.Time) error {
	r.readDeadline = &t
	return r.passDeadlines()
}

// SetWriteDeadline serves http.ResponseController. It takes effect on passing through.
func (r *Recorder) SetWriteDeadline(t time.Time) error {
	r.writeDeadline = &t
	return r.passDeadlines()
}

// EnableFullDuplex serves http.ResponseController. The request's body has been read already.
func (r *Recorder) EnableFullDuplex() error { return nil }

func (r *Recorder) passDeadlines() (err error) {
	if r.client == nil {
		return nil
	}
	controller := http.NewResponseController(r.client)
	if r.readDeadline != nil {
		err = controller.SetReadDeadline(*r.readDeadline)
	}
	if r.writeDeadline != nil {
		err = errors.Join(err, controller.SetWriteDeadline(*r.writeDeadline))
	}
	return err
}

// Opened reports whether the answer has left the buffer.
func (r *Recorder) Opened() bool { return r.opened }

// Finish returns the answer once the handler has returned. If it passed
// through, its trailers now follow it.
func (r *Recorder) Finish() Answer {
	if r.answer.Status == 0 {
		r.snapshot()
	} else {
		r.answer.Trailers = trailers(r.header)
	}
	if r.client != nil {
		Apply(r.client.Header(), r.answer.Trailers)
	}
	return r.answer
}

func (r *Recorder) snapshot() { r.answer.Fields, r.answer.Tags = changes(r.base, r.header) }

// open sends what has been recorded, after which writes go straight to the client.
func (r *Recorder) open(why reason.Reason) {
	if r.opened {
		return
	}
	r.opened = true
	if r.client = r.sink.Open(r.answer, why); r.client == nil {
		return
	}
	_ = r.passDeadlines() // the handler was told nil when it set them
	if r.answer.Status != 0 {
		r.answer.Send(r.client)
		r.answer.Body = nil
	}
}

// Send writes the answer, or as much of one as there is.
func (a *Answer) Send(w http.ResponseWriter) {
	Apply(w.Header(), a.Fields)
	if a.Status != 0 {
		w.WriteHeader(a.Status)
	}
	if len(a.Body) > 0 {
		_, _ = w.Write(a.Body) // fails only if the client has gone
	}
	if len(a.Trailers) > 0 {
		// An unflushed short body gets a Content-Length, which leaves no room for trailers.
		_ = http.NewResponseController(w).Flush()
		Apply(w.Header(), a.Trailers)
	}
}

func isStream(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	switch strings.ToLower(strings.TrimSpace(mediaType)) {
	case "text/event-stream", "multipart/x-mixed-replace", "application/x-ndjson", "application/ndjson",
		"application/jsonl", "application/json-seq", "application/stream+json":
		return true
	}
	return false
}
