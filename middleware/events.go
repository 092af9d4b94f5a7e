package middleware

import (
	"log/slog"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/breakwater/breakwater/internal/tally"
)

// Event is a request that ended, or a run of the handler that did.
type Event struct {
	Pipeline string
	// OriginCall tells a run of the handler from a request.
	OriginCall bool
	// Outcome is a key of [PipelineStats.Requests], or for a run of the handler,
	// of [PipelineStats.OriginCalls].
	Outcome string
	// Detail is the tier of a hit, or the reason for a bypass.
	Detail string
	// Duration is how long the handler ran. It is zero for a request.
	Duration time.Duration
}

// bypassSample is how many bypasses for one reason pass between looks at their share.
const bypassSample = 100

func (q *request) count() {
	p := q.p
	p.tally.Request(q.lane, q.outcome, q.tier, q.null)
	switch q.outcome {
	case tally.Filtered:
		p.tally.NotFoundKeys.Add(xxhash.Sum64String(q.Param(p.exists.param)), q.now)
	case tally.Miss:
		p.tally.MissedKeys.Add(xxhash.Sum64(q.cacheKey), q.now)
	case tally.Failed, tally.Fallback, tally.Unavailable:
		if p.cache != nil && !q.isWrite() { // it may have ended before it had a key
			p.tally.MissedKeys.Add(xxhash.Sum64String(q.r.URL.Path)^xxhash.Sum64String(q.r.URL.RawQuery), q.now)
		}
	case tally.Bypass:
		if n := p.tally.Bypass(q.why); n%bypassSample == 0 && 2*n > p.tally.Counts().Total {
			p.warnOnce("most of this pipeline's requests bypass its cache", slog.String("reason", string(q.why)))
		}
	}
	if hook := p.guard.config.OnEvent; hook != nil {
		event := Event{Pipeline: p.name, Outcome: q.outcome.String(), Detail: q.tier.String()}
		if q.outcome == tally.Bypass {
			event.Detail = string(q.why)
		}
		hook(event)
	}
}

func (p *Pipeline) countCall(result tally.Result, took time.Duration) {
	p.tally.Call(result, took)
	if hook := p.guard.config.OnEvent; hook != nil {
		hook(Event{Pipeline: p.name, OriginCall: true, Outcome: result.String(), Duration: took})
	}
}
