package admin

import "github.com/breakwater/breakwater/middleware"

// A window is what one pipeline did between two snapshots, and its state at the second.
type window struct {
	middleware.PipelineStats
	seconds float64

	reads      float64 // that got as far as the filter or the cache
	cached     float64 // of those, answered from an entry
	filtered   float64
	unanswered float64 // by the cache or the origin

	notFoundKeys, missedKeys float64
	nullLoads                float64
	// nullShare is the part of the answered loads that were of different missing
	// keys. It stands for the keys that a full gate refused, whose answers are unknown.
	nullShare float64

	waiters      float64 // on the loads that ended
	crowdedLoads float64
}

// piled is how many requests have waited on others' loads, or still do.
func (w window) piled() float64 { return w.waiters + float64(w.Waiting) }

func windowsBetween(before, after middleware.Stats) []window {
	earlier := map[string]middleware.PipelineStats{}
	for _, p := range before.Pipelines {
		earlier[p.Name] = p
	}
	windows := make([]window, len(after.Pipelines))
	for i, p := range after.Pipelines {
		windows[i] = newWindow(earlier[p.Name], p, max(after.At.Sub(before.At).Seconds(), 1))
	}
	return windows
}

func newWindow(before, after middleware.PipelineStats, seconds float64) window {
	requests := func(outcomes ...string) (n float64) {
		for _, o := range outcomes {
			n += rise(before.Requests[o], after.Requests[o])
		}
		return n
	}
	w := window{
		PipelineStats: after,
		seconds:       seconds,
		cached:        requests("hit", "stale"),
		filtered:      requests("filtered"),
		unanswered:    requests("failed", "fallback", "unavailable"),
		notFoundKeys:  rise(before.NotFoundKeys, after.NotFoundKeys),
		missedKeys:    rise(before.MissedKeys, after.MissedKeys),
		nullLoads:     rise(before.NullLoads, after.NullLoads),
		waiters:       max(after.Waiters.Sum-before.Waiters.Sum, 0),
		crowdedLoads:  rise(above(before.Waiters, crowd), above(after.Waiters, crowd)),
	}
	w.reads = w.cached + w.filtered + w.unanswered + requests("miss", "collapsed")
	w.nullShare = min(min(w.nullLoads, w.notFoundKeys)/max(requests("miss"), 1), 1)
	return w
}

func rise(before, after uint64) float64 { return float64(after - min(before, after)) }

// above counts the values over one of h's bounds.
func above(h middleware.Histogram, bound float64) (n uint64) {
	for i, b := range h.Bounds {
		if b >= bound && i+1 < len(h.Counts) {
			n += h.Counts[i+1]
		}
	}
	return n
}
