package ratelimit

import (
	"log/slog"
	"sync"

	"github.com/breakwater/breakwater/internal/clientip"
	"github.com/breakwater/breakwater/internal/link"
)

// identity is whom a request is counted against: text, or an address where there
// is no text. The two never meet, so no header can pose as another's address.
type identity struct {
	text string
	addr clientip.Key
}

// counter is a rule at work.
type counter struct {
	rule    Rule
	quota   quota
	proxies clientip.Proxies

	// Exactly one is set.
	local  *localStore
	shared *sharedStore

	logger  *slog.Logger
	badRate sync.Once
}

func newCounter(index int, rule Rule, o Options) (*counter, error) {
	q, err := rule.validate()
	if err != nil {
		return nil, err
	}
	if rule.kind == perRoute {
		o.MaxKeys = min(o.MaxKeys, maxRoutes)
	}
	c := &counter{
		rule:    rule,
		quota:   q,
		proxies: o.Proxies,
		logger:  o.Logger.With("limiter", o.Scope, "rule", index),
	}
	if rule.shared && o.Redis != nil {
		c.shared = &sharedStore{table: newTable[*batch](o.MaxKeys), ledger: newLedger(index, rule, o)}
	} else {
		c.local = newLocalStore(o.MaxKeys)
	}
	return c, nil
}

func (c *counter) identify(s Subject) identity {
	if c.rule.kind != perIP {
		if text := c.rule.value(s); text != "" || c.rule.kind == perRoute {
			return identity{text: text}
		}
	}
	return identity{addr: c.proxies.Client(s.Request())}
}

func (c *counter) quotaFor(s Subject) quota {
	if c.rule.rateFrom == nil {
		return c.quota
	}
	return c.chosenQuota(s)
}

func (c *counter) chosenQuota(s Subject) quota {
	text := c.rule.rateFrom(s.WithValues())
	if text == "" {
		return c.quota
	}
	q, err := parseRate(text)
	if err != nil {
		c.badRate.Do(func() {
			c.logger.Warn("RateFrom returned a malformed rate; using the rule's own", "error", err)
		})
		return c.quota
	}
	return q
}

func (c *counter) take(who identity, q quota, now int64, budget *link.Budget) Verdict {
	if c.shared != nil {
		return c.shared.take(who, q, now, budget)
	}
	return c.local.take(who, q, now)
}

// peek says whether take is known to refuse. It counts nothing and does not
// call Redis.
func (c *counter) peek(who identity, q quota, now int64) Verdict {
	if c.shared != nil {
		return c.shared.peek(who, q, now)
	}
	return c.local.peek(who, q, now)
}

// refund undoes a take, unless its window, which ends at end, has been replaced.
func (c *counter) refund(who identity, q quota, end int64) {
	if c.shared != nil {
		c.shared.refund(who, q, end)
		return
	}
	c.local.refund(who, q, end)
}
