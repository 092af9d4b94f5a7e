package middleware

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/origin"
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/tally"
)

// write runs an unsafe request, and invalidates what it may have changed before
// the client can see its answer.
func (q *request) write() {
	q.outcome = tally.Write
	known := q.knownTags()
	q.inline(statusWrite, func(a capture.Answer, status int) {
		if status/100 != 4 {
			// What Redis does not take is retried, and its absence is logged.
			_ = q.p.guard.publish(&q.budget, fleet.Invalidations(append(q.writtenTags(a), known...))...)
		}
	})
}

// inline runs the handler on the request's own goroutine. The timeout ends its
// context, but nothing answers in its place while it may still do its work.
// Unless nil, changed is called before any of its answer is sent, and when it ends.
func (q *request) inline(s cacheStatus, changed func(a capture.Answer, status int)) {
	v := &inlineVisit{visit: visit{p: q.p, key: q.weight()}, q: q, status: s, changed: changed}
	if q.bodyState == bodyTooLong {
		v.class = origin.Upload
	}
	ctx, err := v.enter(q.r.Context(), q.r.Context())
	if err != nil {
		q.unavailable(err)
		return
	}

	outcome := q.outcome
	q.outcome, q.ran = tally.Failed, true // stands if the handler panics
	recorder := capture.New(q.w.Header(), q.p.maxBody(), v)
	answer, result := v.run(ctx, recorder)
	q.outcome = outcome

	if !recorder.Opened() {
		if errors.Is(context.Cause(ctx), breaker.ErrTimeout) && answer.Status == 0 && result.Status/100 != 4 {
			q.unavailable(breaker.ErrTimeout)
			return
		}
		q.holding(answer.Body)
		q.markAfter(answer.Fields, s)
		answer.Send(q.w)
	}
	if result.Err != nil {
		q.x.Raise(result.Err, v.reportStatus)
	}
}

type inlineVisit struct {
	visit
	q       *request
	status  cacheStatus
	changed func(a capture.Answer, status int)
	timer   *time.Timer // nil without a timeout
}

func (v *inlineVisit) run(ctx context.Context, recorder *capture.Recorder) (answer capture.Answer, result adapter.Result) {
	q := v.q
	if d := v.p.breaker.Timeout(); d > 0 && q.bodyState != bodyTooLong {
		v.timer = time.AfterFunc(d, func() {
			v.report(tally.Timeout)
			v.cancel(breaker.ErrTimeout)
		})
	}
	r, panicked := q.r.WithContext(ctx), true
	defer func() {
		v.release()
		v.cancel(nil)
		answer = recorder.Finish()
		removeUploads(r, q.r)
		q.r.Pattern, q.r.Form, q.r.PostForm = r.Pattern, r.Form, r.PostForm // for outer middleware's logs
		if panicked && !recorder.Opened() {
			q.mark(v.status)
		}
		if q.r.Context().Err() != nil { // a client that left says nothing of the origin
			v.report(tally.Abandoned)
		}
		_ = v.conclude(answer, result, panicked, q.r.Method) // nothing stands in for this failure
		if v.changed != nil {
			v.changed(answer, cmp.Or(answer.Status, result.Status))
		}
	}()
	result = q.x.Run(adapter.Call{Writer: recorder, Request: r})
	panicked = false
	return answer, result
}

func (v *inlineVisit) release() {
	if v.timer != nil {
		v.timer.Stop()
	}
	v.permit.Release()
}

// Holds implements capture.Sink.
func (v *inlineVisit) Holds(capture.Answer) bool { return false }

// Open implements capture.Sink.
func (v *inlineVisit) Open(a capture.Answer, _ reason.Reason) http.ResponseWriter {
	v.reportStatus(a.Status)
	v.release()
	if v.changed != nil {
		v.changed(a, a.Status)
	}
	v.q.markAfter(a.Fields, v.status)
	return v.q.w
}
