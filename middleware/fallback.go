package middleware

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/readthrough"
	"github.com/breakwater/breakwater/internal/tally"
)

// Causes for which the origin gave no answer, besides those of package breaker.
// Match them with errors.Is.
var (
	// ErrDegraded means that [Guard.Degrade] has closed the pipeline's origin.
	ErrDegraded = errors.New("breakwater: the pipeline is degraded")
	// ErrFailed means that the handler answered 5xx, returned an error, panicked
	// or cut its answer short. It wraps the handler's error, if there is one.
	ErrFailed = errors.New("breakwater: the handler failed")
)

type causeKey struct{}

// Cause tells a [Policy.Fallback] why it was called: [ErrFailed], [ErrDegraded],
// breaker.ErrOpen, breaker.ErrBusy, breaker.ErrTimeout, or the error of a
// context that ended. For any other request it returns nil.
func Cause(r *http.Request) error {
	cause, _ := r.Context().Value(causeKey{}).(error)
	return cause
}

// A failure is a handler that ran to its end and gave no good answer.
type failure struct {
	status int   // if known
	raised error // for the framework's error handling
	broken bool  // it panicked, or its body is not whole
}

func (f *failure) Error() string {
	switch {
	case f.raised != nil:
		return fmt.Sprintf("%v: %v", ErrFailed, f.raised)
	case f.broken:
		return fmt.Sprintf("%v: it panicked or cut its answer short", ErrFailed)
	}
	return fmt.Sprintf("%v with status %d", ErrFailed, f.status)
}

func (f *failure) Is(target error) bool { return target == ErrFailed }

func (f *failure) Unwrap() error { return f.raised }

// shareFailure answers a request whose flight was refused, or failed for another.
func (q *request) shareFailure(result readthrough.Result) {
	err := result.Err
	if errors.Is(err, readthrough.ErrCrowded) {
		err = breaker.ErrBusy
	}
	if q.substitute(err, true) {
		return
	}
	e := result.Entry
	if e == nil || !selects(q.r.Header, e) {
		q.unavailable(err)
		return
	}
	q.outcome = tally.Failed
	q.mark(statusCollapsed)
	(&capture.Answer{Status: e.Status, Fields: e.Fields, Body: e.Body}).Send(q.w)
	if raised := errors.Unwrap(err); raised != nil {
		q.x.Raise(raised, nil)
	}
}

// substitute answers in the origin's place, with the key's old entry if cached,
// or else with the fallback. It reports whether it had either.
func (q *request) substitute(cause error, cached bool) bool {
	if answered := !q.clientLeft() && (cached && q.standIn() || q.fallBack(cause)); !answered {
		return false
	}
	if f, ok := errors.AsType[*failure](cause); ok && f.raised != nil { // the framework will not hear of it
		q.p.logger.Warn("answered in place of a handler that returned an error", "route", q.x.Route(), "error", f.raised)
	}
	return true
}

func (q *request) fallBack(cause error) bool {
	if q.p.fallback == nil {
		return false
	}
	q.outcome = tally.Fallback
	q.mark(status("detail=fallback"))
	q.w.Header().Set("Cache-Control", "no-store")
	r := q.r.Clone(context.WithValue(frameworkValues{q.r.Context(), q.x}, causeKey{}, cause))
	for _, name := range q.x.PathNames() { // Gin and Echo keep path values to themselves
		value, _ := q.x.PathValue(name)
		r.SetPathValue(name, value)
	}
	for _, v := range q.values {
		if q.p.params.HasPath(v.Name) {
			r.SetPathValue(v.Name, q.Param(v.Name))
		}
	}
	q.p.fallback.ServeHTTP(q.w, r)
	return true
}

// unavailable is the last resort.
func (q *request) unavailable(cause error) {
	outcome, problem := tally.Unavailable, Problem{Status: http.StatusServiceUnavailable, Cause: cause}
	switch {
	case q.clientLeft():
		outcome, problem.Detail = tally.Canceled, "The request was canceled."
	case errors.Is(cause, ErrFailed):
		problem.Detail = "The service failed to produce an answer."
	case errors.Is(cause, breaker.ErrTimeout), errors.Is(cause, context.DeadlineExceeded):
		problem.Status, problem.Detail = http.StatusGatewayTimeout, "The service did not answer in time."
	case errors.Is(cause, breaker.ErrBusy):
		problem.Detail = "The service is at capacity."
	default:
		problem.Detail = "The service is paused to recover."
	}
	q.refuseFor(q.p.breaker.RetryAfter(), outcome, problem)
}

func (q *request) clientLeft() bool { return errors.Is(q.r.Context().Err(), context.Canceled) }
