package middleware

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"sync"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/tally"
)

// A call runs the handler on a goroutine of its own, into a buffer, so that
// whoever waits for it can stop waiting. It may outlive its request.
type call struct {
	visit

	runner         adapter.Runner
	fork           adapter.Fork // runner, unless the request lends its own context
	request        *http.Request
	recorder       *capture.Recorder
	contentType    string // as outer middleware set it
	hold           func(capture.Answer) bool
	renderNotFound bool

	// Without a fork, the handler can reach the client's header through a session.
	outer        http.Header
	outerCookies int

	// An answer that cannot be buffered sends its reason on opening, and waits for
	// the request to send its writer on client, or to close gone.
	opening  chan reason.Reason
	head     []entry.Field // its headers; set before opening is sent
	client   chan http.ResponseWriter
	gone     chan struct{}
	goneOnce sync.Once
	finished chan struct{}

	// Set by execute.
	streams reason.Reason
	failure *failure

	// Set before finished closes.
	answer   capture.Answer
	result   adapter.Result
	panicked any // as recover gives it
}

// newCall detaches a copy of the request. Unless nil, hold says which flushed
// answers stay in the buffer.
func (q *request) newCall(hold func(capture.Answer) bool) *call {
	c := &call{
		visit:       visit{p: q.p, key: q.weight()},
		runner:      q.x,
		request:     q.r.Clone(context.WithoutCancel(q.r.Context())),
		contentType: q.w.Header().Get("Content-Type"),
		hold:        hold,
		opening:     make(chan reason.Reason, 1),
		client:      make(chan http.ResponseWriter),
		gone:        make(chan struct{}),
		finished:    make(chan struct{}),
	}
	if q.detachable() {
		c.fork = q.x.Fork()
		c.runner = c.fork
	} else {
		c.outer = q.w.Header()
		c.outerCookies = len(c.outer["Set-Cookie"])
		if !q.p.noDetach {
			q.p.warnOnce("this request's context cannot be copied, so the pipeline acts as with Policy.NoDetach; see the adapter's documentation")
		}
	}
	if q.bodyState == bodyWhole {
		c.request.Body = io.NopCloser(bytes.NewReader(q.content))
	}
	c.recorder = capture.New(q.w.Header(), q.p.maxBody(), c)
	return c
}

// execute waits until the handler has finished or begun to stream. An error
// says that it did neither: it was refused, timed out, or ctx ended.
func (c *call) execute(ctx context.Context) error {
	handlerCtx, err := c.enter(ctx, c.request.Context())
	if err != nil {
		return err
	}
	go c.run(c.request.WithContext(handlerCtx))

	timeout, stop := c.timeout()
	defer stop()
	select {
	case c.streams = <-c.opening:
		return nil
	case <-c.finished:
		if c.recorder.Opened() { // with nobody to go to, and over before we looked
			c.streams = <-c.opening
			return nil
		}
		c.failure = c.conclude(c.answer, c.result, c.panicked != nil, c.request.Method)
		return nil
	case <-timeout:
		c.report(tally.Timeout)
		err = breaker.ErrTimeout
	case <-ctx.Done():
		c.report(tally.Abandoned)
		err = ctx.Err()
	}
	// Only now is the handler told, so nothing it writes in reply is taken for an answer.
	c.cancel(err)
	return err
}

// run holds the slot until the handler returns, however long ago it timed out.
func (c *call) run(r *http.Request) {
	c.panicked = http.ErrAbortHandler // stands if the handler ends its goroutine
	defer func() {
		if v := recover(); v != nil {
			if c.panicked = v; v != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
				c.p.logPanic("the handler panicked", v)
			}
		}
		c.answer = c.recorder.Finish()
		removeUploads(r, c.request)
		c.cancel(nil)
		c.permit.Release()
		close(c.finished)
	}()
	c.result = c.runner.Run(adapter.Call{Writer: c.recorder, Request: r, RenderNotFound: c.renderNotFound})
	c.panicked = nil
}

// wentRound reports whether the finished handler set a cookie past the recorder.
func (c *call) wentRound() bool { return len(c.outer["Set-Cookie"]) > c.outerCookies }

// Holds implements capture.Sink. An error page waits, as something better may replace it.
func (c *call) Holds(a capture.Answer) bool {
	return a.Status >= http.StatusInternalServerError || c.hold != nil && c.hold(a)
}

// Open implements capture.Sink. From here the client sets the pace, so the slot is given back.
func (c *call) Open(a capture.Answer, why reason.Reason) http.ResponseWriter {
	c.reportStatus(a.Status)
	c.head = a.Fields
	c.opening <- why
	select {
	case w := <-c.client:
		c.permit.Release()
		return w
	case <-c.gone:
		c.cancel(capture.ErrNoClient)
		return nil
	}
}

// stream gives the handler the client's writer, and waits for it to finish.
func (c *call) stream(ctx context.Context, w http.ResponseWriter) {
	defer context.AfterFunc(ctx, func() { c.cancel(ctx.Err()) })()
	c.client <- w
	<-c.finished
}

// leave says that the request wants nothing more from the call. If it lent its
// own context to the handler, it gets that back first.
func (c *call) leave() {
	c.goneOnce.Do(func() { close(c.gone) })
	if c.fork == nil && c.permit != nil {
		<-c.finished
	}
}

// logPanic keeps the stack, which a panic raised again elsewhere would lose.
func (p *Pipeline) logPanic(message string, v any) {
	p.logger.Error(message, "panic", fmt.Sprint(v), "stack", string(debug.Stack()))
}
