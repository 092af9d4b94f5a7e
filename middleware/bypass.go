package middleware

import (
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/tally"
)

// bypass runs the handler for this request alone, within the origin's bounds.
// A policy without a cache gives no reason.
func (q *request) bypass(why reason.Reason) {
	if !q.affords() {
		return
	}
	if q.bodyState == bodyTooLong { // only the request's own goroutine may read the rest
		q.inline(q.uncached(why), nil)
		return
	}
	c := q.newCall(nil)
	defer c.leave()
	err := c.execute(q.r.Context())
	if c.failure != nil {
		err = c.failure
	}
	q.tick()
	q.deliver(c, err, delivery{why: why, cached: why == reason.Head})
}

// uncached records that the request went past the cache, and returns its Cache-Status.
func (q *request) uncached(why reason.Reason) cacheStatus {
	if q.outcome, q.why = tally.Bypass, why; q.p.cache == nil {
		q.outcome = tally.Passed
	}
	return statusBypass(why)
}
