package middleware

import (
	"log/slog"
	"net/http"
	"sync"

	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/internal/origin"
	"github.com/breakwater/breakwater/internal/ratelimit"
	"github.com/breakwater/breakwater/internal/tally"
	"github.com/breakwater/breakwater/internal/validate"
)

// Serve takes one request down the pipeline, and reports whether the rest of
// its chain ran for it. It is the adapters' entry point, not for applications.
func (p *Pipeline) Serve(x adapter.Exchange) (ran bool) {
	q := p.begin(x)
	defer q.end()

	if !q.validate() || !q.limit() || !q.exists() {
		return false
	}
	switch {
	case p.breaker == nil: // nothing to cache and no origin to bound
		q.outcome, q.ran = tally.Passed, true
		x.Next()
	case !q.body():
	case q.isWrite():
		q.write()
	default:
		if why, cacheable := q.key(); cacheable {
			q.read() // memory, or else q.load: flight, Redis, lease, q.call
		} else {
			q.bypass(why)
		}
	}
	return q.ran
}

// Pipeline is a Policy at work. Mount it with an adapter, on any number of routes.
type Pipeline struct {
	guard  *Guard
	name   string
	logger *slog.Logger
	tally  *tally.Tally

	// A stage that the policy leaves out is nil.
	params     *validate.Set
	limits     *ratelimit.Limiter
	missBudget *ratelimit.Limiter
	exists     Existence
	cache      *caching
	breaker    *origin.Breaker
	fallback   http.Handler

	maxRequestBody int
	noDetach       bool
	degraded       *degradeSwitch
	warned         sync.Map // the messages that warnOnce has logged
}

// warnOnce is for mistakes that only a request can reveal, and every request would.
func (p *Pipeline) warnOnce(message string, attrs ...slog.Attr) {
	if _, warned := p.warned.LoadOrStore(message, true); !warned {
		p.logger.LogAttrs(p.guard.ctx, slog.LevelWarn, message, attrs...)
	}
}
