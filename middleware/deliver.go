package middleware

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/httpcache"
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/tally"
)

// A delivery says how a call's answer came to be for its own request alone.
type delivery struct {
	why      reason.Reason
	cached   bool // the request has a key, whose old entry may stand in
	stripped bool // the handler was not shown the request's conditions
}

// deliver answers a request with what its own call gave.
func (q *request) deliver(c *call, err error, d delivery) {
	if c.streams != "" {
		q.markAfter(c.head, q.uncached(cmp.Or(d.why, c.streams)))
		c.stream(q.r.Context(), q.w)
		q.finish(c)
		return
	}
	if err != nil {
		q.fail(c, err, d)
		return
	}

	q.holding(c.answer.Body)
	q.markAfter(c.answer.Fields, q.uncached(d.why))
	a := c.answer
	if a.Fields = nil; d.stripped && a.Status == http.StatusOK && a.Trailers == nil && httpcache.Conditional(q.r.Header) {
		q.send(&entry.Entry{Status: a.Status, Fields: c.answer.Fields, Body: a.Body})
	} else {
		a.Send(q.w)
	}
	q.finish(c)
}

// fail answers a request whose own call was refused or went wrong.
func (q *request) fail(c *call, err error, d delivery) {
	c.leave()
	_, returned := errors.AsType[*failure](err)
	// Nothing stands in for a panic, which the framework's recovery must see.
	// ErrAbortHandler only says that the answer was cut short.
	crashed := returned && c.panicked != nil && c.panicked != http.ErrAbortHandler //nolint:errorlint // as net/http does
	switch {
	case !crashed && q.substitute(err, d.cached):
		if returned {
			c.report(tally.Failure)
		}
	case !returned, c.panicked != nil && !crashed:
		q.unavailable(err)
	case crashed:
		q.mark(statusBypass(d.why))
		q.finish(c)
	default:
		q.outcome = tally.Failed
		q.holding(c.answer.Body)
		q.markAfter(c.answer.Fields, statusBypass(d.why))
		c.answer.Send(q.w)
		q.finish(c)
	}
}

// markAfter puts our member of Cache-Status after any in the handler's fields.
// Applying them again changes nothing.
func (q *request) markAfter(fields []entry.Field, s cacheStatus) {
	capture.Apply(q.w.Header(), fields)
	q.mark(s)
}

// finish hands the framework what a finished handler left: values, an error, a panic.
func (q *request) finish(c *call) {
	q.join(c)
	if c.panicked != nil {
		q.outcome = tally.Failed
		panic(c.panicked)
	}
	if c.result.Err != nil {
		q.x.Raise(c.result.Err, c.reportStatus)
	}
}

// join makes the request look as if the handler had run on it.
func (q *request) join(c *call) {
	if q.ran = true; c.fork != nil {
		c.fork.Join(q.x)
	}
}
