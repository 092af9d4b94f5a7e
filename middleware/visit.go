package middleware

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/origin"
	"github.com/breakwater/breakwater/internal/tag"
	"github.com/breakwater/breakwater/internal/tally"
)

// renderWait is how long an error of unknown status has to be answered by the
// framework before it counts as a failure.
const renderWait = 100 * time.Millisecond

// A visit is one run of the handler as the breaker sees it: admitted once, and
// reported once.
type visit struct {
	p          *Pipeline
	key        uint64 // a key's failures weigh on the circuit once; with 0, each does
	background bool
	class      origin.Class

	// Set by enter.
	permit *origin.Permit
	began  time.Time
	cancel context.CancelCauseFunc

	reported atomic.Bool
}

// weight names what the request is about, for the circuit to blame. Where the
// route ends in a parameter, the path names a row, whatever the method, query,
// user or variant. A POST names none, and a policy without a cache knows of none.
func (q *request) weight() uint64 {
	switch {
	case q.p.cache == nil || q.r.Method == http.MethodPost && len(q.cacheKey) == 0:
		return 0
	case q.r.Method != http.MethodPost && endsInParameter(q.x.Route()):
		return uint64(tag.Path(q.r.URL.Path)) | 1
	case len(q.cacheKey) > 0:
		return xxhash.Sum64(q.cacheKey) | 1
	}
	return xxhash.Sum64String(q.r.Host+q.r.URL.RequestURI()) | 1
}

// endsInParameter knows every router's spelling, and leaves out the catch-alls.
func endsInParameter(route string) bool {
	last := path.Base(route)
	return last[0] == ':' || last[0] == '{' && last != "{$}" && !strings.HasSuffix(last, "...}")
}

// enter passes the degrade switch, the circuit and the gate, waiting no longer
// than ctx, and returns the handler's context, made from base.
func (v *visit) enter(ctx, base context.Context) (_ context.Context, err error) {
	switch {
	case v.p.degraded.on():
		err = ErrDegraded
	case v.background:
		v.permit, err = v.p.breaker.Acquire(ctx, origin.Call{Key: v.key, Class: origin.Refresh})
	default:
		v.permit, err = v.p.breaker.Acquire(ctx, origin.Call{Key: v.key, Class: v.class})
	}
	if err != nil {
		return nil, err
	}
	v.began = time.Now()
	base, v.cancel = context.WithCancelCause(base)
	return liftable{base}, nil
}

// liftable ends like a context with a deadline, but announces none, since a
// handler that turns out to stream has its timeout lifted.
type liftable struct{ context.Context }

func (c liftable) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), breaker.ErrTimeout) {
		return context.DeadlineExceeded
	}
	return err
}

// timeout returns a channel that fires at the origin's timeout, if it has one.
func (v *visit) timeout() (fired <-chan time.Time, stop func() bool) {
	d := v.p.breaker.Timeout()
	if d == 0 {
		return nil, func() bool { return false }
	}
	timer := time.NewTimer(d)
	return timer.C, timer.Stop
}

// conclude reports a handler that has returned, and returns its failure, if any.
func (v *visit) conclude(a capture.Answer, r adapter.Result, panicked bool, method string) *failure {
	status := cmp.Or(a.Status, r.Status)
	switch {
	case panicked, cutOff(a, method) && r.Err == nil:
		v.report(tally.Failure)
		return &failure{broken: true}
	case status == 0 && r.Err != nil:
		// The application's error handling may yet make this a 404.
		time.AfterFunc(renderWait, func() { v.report(tally.Failure) })
		return &failure{raised: r.Err}
	}
	if v.reportStatus(status); status >= http.StatusInternalServerError {
		return &failure{status: status, raised: r.Err}
	}
	return nil
}

func (v *visit) reportStatus(status int) {
	if status >= http.StatusInternalServerError {
		v.report(tally.Failure)
	} else {
		v.report(tally.Success)
	}
}

// report keeps the first result that it is given.
func (v *visit) report(result tally.Result) {
	if v.reported.Swap(true) {
		return
	}
	switch result {
	case tally.Success:
		v.permit.Report(origin.Success)
	case tally.Failure:
		v.permit.Report(origin.Failure)
	case tally.Timeout:
		v.permit.Report(origin.Timeout)
	}
	v.p.countCall(result, time.Since(v.began))
}
