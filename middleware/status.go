package middleware

import (
	"github.com/breakwater/breakwater/internal/httpflow"
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/stats"
)

// The values of Cache-Status.
var (
	statusHit          = httpflow.Status("hit")
	statusStale        = httpflow.Status("hit; detail=stale")
	statusStaleIfError = httpflow.Status("fwd=stale; detail=stale-if-error")
	statusCollapsed    = httpflow.Status("fwd=miss; collapsed")
	statusMiss         = httpflow.Status("fwd=miss")
	statusStored       = httpflow.Status("fwd=miss; stored")
	statusRenewed      = httpflow.Status("fwd=stale; fwd-status=304; stored")
	statusReplaced     = httpflow.Status("fwd=stale; stored")
	statusWrite        = httpflow.Status("fwd=method")

	statusBypass = func() map[reason.Reason]httpflow.CacheStatus {
		all := map[reason.Reason]httpflow.CacheStatus{"": statusMiss}
		for _, why := range reason.All() {
			all[why] = httpflow.Status("fwd=bypass; detail=" + string(why))
		}
		return all
	}()
)

// uncached records that the request went past the cache, and returns its Cache-Status.
func (q *request) uncached(why reason.Reason) httpflow.CacheStatus {
	if q.record.Outcome, q.record.Reason = stats.Bypass, why; q.Cache == nil {
		q.record.Outcome = stats.Passed
	}
	return statusBypass[why]
}
