package main

import (
	"math"
	"net/http"
	"slices"
	"time"
)

// The figures that targets refer to.
const (
	loadsPerRefresh    = "loads_per_refresh"
	requestsWaited     = "requests_waited"
	missingShare       = "missing_share_at_origin"
	healthyP99         = "healthy_warm_p99_ms"
	outageP99          = "outage_warm_p99_ms"
	peakConcurrency    = "origin_peak_concurrency"
	refusalP99         = "refusal_p99_ms"
	otherErrors        = "other_errors"
	goodput            = "goodput"
	lateGoodput        = "goodput_from_5_s_after_the_stall"
	refusedConnections = "refused_connections"
	realServed         = "real_requests_served"
)

func avalancheFigures(rec *recording) []figure {
	worst := 1.0
	for _, second := range rec.split(time.Second) {
		worst = min(worst, share(second, isHit))
	}
	return []figure{
		{"healthy_hit_rate", share(rec.split(rec.scenario.expiry)[0], isHit)},
		{"worst_second_hit_rate", worst},
	}
}

// breakdownFigures takes loads that start within a quarter of the TTL as one
// refresh. No system renews an entry as young as that.
func breakdownFigures(rec *recording) []figure {
	n := float64(bursts(rec.origin.calls, rec.scenario.ttl/4))
	return []figure{
		{"refreshes", n},
		{loadsPerRefresh, float64(len(rec.origin.calls)) / n},
		{requestsWaited, float64(count(rec.samples, func(s sample) bool { return s.waited }))},
	}
}

func penetrationFigures(rec *recording) []figure {
	asked := float64(count(rec.samples, func(s sample) bool { return s.kind == missing }))
	return []figure{
		{"missing_ids", asked},
		{"missing_ids_at_origin", float64(rec.origin.missing)},
		{missingShare, float64(rec.origin.missing) / asked},
	}
}

// outageFigures takes the outage to last from the first fault to the end, recovery included.
func outageFigures(rec *recording) []figure {
	warmP99 := func(broken bool) float64 {
		return percentile(latencies(rec.samples, func(s sample) bool {
			return s.kind == working && (s.at >= rec.scenario.faults[0].at) == broken
		}), 99)
	}
	return []figure{{healthyP99, warmP99(false)}, {outageP99, warmP99(true)}}
}

// collapseFigures counts right responses a second, in time for their clients.
func collapseFigures(rec *recording) []figure {
	rate := func(from time.Duration) float64 {
		right := count(rec.samples, func(s sample) bool { return s.at >= from && s.right() })
		return float64(right) / max(rec.scenario.length-from, 0).Seconds()
	}
	return []figure{
		{goodput, rate(0)},
		{lateGoodput, rate(rec.scenario.faults[0].at + stallTime + 5*time.Second)},
		{peakConcurrency, float64(rec.origin.peakRunning)},
	}
}

func fleetFigures(rec *recording) []figure {
	forRows := slices.DeleteFunc(slices.Clone(rec.samples), func(s sample) bool { return s.kind == missing })
	return []figure{
		{peakConcurrency, float64(rec.origin.peakRunning)},
		{refusedConnections, float64(rec.origin.refused)},
		{realServed, share(forRows, sample.right)},
	}
}

func coldFigures(rec *recording) []figure {
	refused := latencies(rec.samples, func(s sample) bool { return s.status == http.StatusServiceUnavailable })
	warmAfter := math.NaN()
	if i := slices.IndexFunc(rec.split(step), func(w []sample) bool { return share(w, isHit) >= 0.95 }); i >= 0 {
		warmAfter = float64(i+1) * step.Seconds()
	}
	return []figure{
		{peakConcurrency, float64(rec.origin.peakRunning)},
		{"refusals", float64(len(refused))},
		{refusalP99, percentile(refused, 99)},
		{otherErrors, float64(count(rec.samples, sample.failed) - len(refused))},
		{"seconds_to_95_percent_hits", warmAfter},
	}
}
