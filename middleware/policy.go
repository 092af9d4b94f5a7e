package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/internal/origin"
	"github.com/breakwater/breakwater/internal/ratelimit"
	"github.com/breakwater/breakwater/internal/tally"
	"github.com/breakwater/breakwater/limiter"
)

// Policy says how one group of handlers is protected. Every stage is optional
// and works alone.
type Policy struct {
	// Params refuses malformed requests with 400.
	Params Params
	// Limits refuses with 429 a request that is over any of them.
	Limits []limiter.Rule
	// MissBudget limits only the reads that find nothing or run the handler, so
	// that a scanner is cut off while its hits, and other clients, go on.
	MissBudget []limiter.Rule
	// Exists answers 404 to reads of ids that are known not to exist.
	Exists Existence
	// Cache stores answers and shares loads.
	Cache *Cache

	// Breaker bounds the handlers and holds their circuit. Give the same one to
	// the groups that share a database. With a Cache or a Fallback, the default is
	// a Breaker of the pipeline's own, with default settings.
	Breaker *breaker.Breaker
	// Fallback answers a read when the origin is refused or fails and there is no
	// stale entry. [Cause] tells it why, and PathValue works on every framework,
	// in canonical form where there is a rule. It never answers a write.
	Fallback http.Handler

	// MaxRequestBody is how many bytes of a request's body are read before the
	// handler takes a slot. A longer body gets 413 if Params.Body checks it, and
	// otherwise streams to the handler. Default 1 MiB.
	MaxRequestBody int

	// NoDetach keeps handlers from outliving their request: they run on the
	// framework's own context, their request waits for them past the timeout, and
	// nothing reloads in the background. Set it if they use something that ends
	// with the request, or call Gin's HandleContext.
	NoDetach bool
}

const defaultMaxBody = 1 << 20

// compile's errors start with the name of the field at fault.
func (policy Policy) compile(g *Guard, name string) (*Pipeline, error) {
	p := &Pipeline{
		guard:          g,
		name:           name,
		logger:         g.config.Logger.With("pipeline", name),
		tally:          tally.New(),
		exists:         policy.Exists,
		breaker:        (*origin.Breaker)(policy.Breaker),
		fallback:       policy.Fallback,
		maxRequestBody: cmp.Or(policy.MaxRequestBody, defaultMaxBody),
		noDetach:       policy.NoDetach,
		degraded:       g.switches.get(name),
	}
	if p.maxRequestBody < 0 || p.maxRequestBody > g.config.Memory {
		return nil, fmt.Errorf("MaxRequestBody: %d is out of range; give from 1 byte to Config.Memory, or 0 for the default", p.maxRequestBody)
	}

	var err error
	if p.params, err = policy.Params.compile(); err != nil {
		return nil, err
	}
	if p.limits, err = p.compileLimits("Limits", policy.Limits); err != nil {
		return nil, err
	}
	if p.missBudget, err = p.compileLimits("MissBudget", policy.MissBudget); err != nil {
		return nil, err
	}
	if err = p.exists.check(); err != nil {
		return nil, fmt.Errorf("Exists: %w", err)
	}
	if policy.Cache != nil {
		if p.cache, err = policy.Cache.compile(p); err != nil {
			return nil, fmt.Errorf("Cache.%w", err)
		}
	}
	if p.breaker == nil && (p.cache != nil || p.fallback != nil) {
		if p.breaker, err = origin.New(origin.Config{}); err != nil {
			return nil, fmt.Errorf("Breaker: %w", err)
		}
	}
	if p.missBudget != nil && p.breaker == nil && p.exists.ids == nil {
		return nil, errors.New("MissBudget: nothing here can miss; add Cache, Exists or Breaker, or use Limits")
	}
	return p, nil
}

// compileLimits returns nil if there are no rules.
func (p *Pipeline) compileLimits(field string, rules []limiter.Rule) (*ratelimit.Limiter, error) {
	if len(rules) == 0 {
		return nil, nil
	}
	own := make([]ratelimit.Rule, len(rules))
	for i, rule := range rules {
		own[i] = ratelimit.Rule(rule)
	}
	g := p.guard
	l, err := ratelimit.New(own, ratelimit.Options{
		Scope:   p.name + " " + field,
		Prefix:  g.prefix,
		Redis:   g.config.Redis,
		Link:    g.redis,
		Proxies: g.proxies,
		Logger:  p.logger,
	})
	if err != nil {
		return nil, fmt.Errorf("%s%w", field, err)
	}
	return l, nil
}
