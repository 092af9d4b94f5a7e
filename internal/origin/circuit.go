package origin

import "time"

// A source is what a call has in common with others that may fail alike.
type source struct {
	key, client uint64
	group       *group
}

// A circuit opens when its stats trip and closes when a probe succeeds. Where
// one client or one group explains the failures, it opens for that one alone,
// until the calls of the others fail too.
//
// It hands out the probes itself, because hystrix would spend one on a call that
// gets no slot, or all of them on one source. It is not safe for concurrent use.
type circuit struct {
	stats          callStats
	percent        int // 0 if it never opens
	pause, timeout time.Duration

	open     bool
	openedAt time.Time
	// era changes whenever open does. A call from an earlier era says nothing
	// of the origin as it is now.
	era uint64

	client suspect[uint64]
	group  suspect[*group]

	probeAt      time.Time // when the next probe is due
	probe        *Permit   // the latest probe, until it ends
	probeExpires time.Time // when to give up on a probe that never ends

	// The source of the latest probe may be broken in itself. It waits twice
	// as long as the others, and its next probes do not use up theirs.
	prober   source
	proberAt time.Time
}

func newCircuit(cfg Config) circuit {
	return circuit{
		stats:   callStats{minCalls: cfg.MinCalls, percent: cfg.FailurePercent},
		percent: cfg.FailurePercent, pause: cfg.Pause, timeout: cfg.Timeout,
	}
}

// lapsed reports whether the circuit is open for just one client or group, which
// has long stopped calling and so will never send the probe that closes it.
func (c *circuit) lapsed(now time.Time) bool {
	return c.open && now.Sub(c.probeAt) > window && now.Sub(c.proberAt) > window && c.othersServed(c.openedAt)
}

// othersServed reports whether calls have got past the open circuit and succeeded, since the given time.
func (c *circuit) othersServed(since time.Time) bool {
	return c.client.othersSucceed(since, c.percent) || c.group.othersSucceed(since, c.percent)
}

func (c *circuit) close(now time.Time) {
	c.open = false
	c.era++
	c.stats.reset(now)
}

// blocks reports whether a call from s may run only as a probe.
func (c *circuit) blocks(s source) bool {
	return c.open && !c.client.spares(s.client, c.percent) && !c.group.spares(s.group, c.percent)
}

// openToAll reports whether the circuit is open, and nobody is known to get past it.
func (c *circuit) openToAll(now time.Time) bool {
	return c.open && !c.lapsed(now) && !c.othersServed(now.Add(-window))
}

// allows reports whether a call from s may run, if only as a probe.
func (c *circuit) allows(now time.Time, s source) bool {
	switch {
	case !c.blocks(s):
		return true
	case c.probe != nil && now.Before(c.probeExpires):
		return false
	case c.probedLast(s):
		return !now.Before(c.proberAt)
	default:
		return !now.Before(c.probeAt)
	}
}

// probedLast reports whether s resembles the latest prober. A client or group
// that has the circuit to itself keeps nobody from a probe.
func (c *circuit) probedLast(s source) bool {
	return c.prober.group != nil && (s.key != 0 && s.key == c.prober.key ||
		s.client == c.prober.client && c.client.othersFail(c.percent) ||
		s.group == c.prober.group && c.group.othersFail(c.percent))
}

// begin notes the start of a call that the circuit allows.
func (c *circuit) begin(now time.Time, p *Permit) {
	if c.lapsed(now) {
		c.close(now)
	}
	p.era = c.era
	if !c.blocks(p.source()) {
		return
	}
	p.probe, p.repeat = true, c.probedLast(p.source())
	c.probe, c.probeExpires, c.prober = p, now.Add(c.timeout+c.pause), p.source()
	c.postpone(now, p)
}

// postpone starts the pause that follows the probe p.
func (c *circuit) postpone(now time.Time, p *Permit) {
	c.proberAt = now.Add(2 * c.pause)
	if !p.repeat {
		c.probeAt = now.Add(c.pause)
	}
}

// end notes that a call is over, with or without a verdict.
func (c *circuit) end(p *Permit) {
	if c.probe == p {
		c.probe = nil
	}
}

// record takes a call's verdict, and reports whether the circuit may now block
// calls that it did not.
func (c *circuit) record(now time.Time, p *Permit, verdict Verdict) bool {
	c.end(p)
	failed := verdict != Success
	switch {
	case c.percent == 0 || p.era != c.era:
	case p.probe && failed:
		c.postpone(now, p)
	case p.probe:
		c.close(now)
	case failed:
		return c.fail(now, p)
	default:
		c.witness(now, p, false)
		if !c.open {
			c.stats.succeed(now)
			return c.trip(now)
		}
	}
	return false
}

func (c *circuit) fail(now time.Time, p *Permit) bool {
	if !c.open && !c.stats.troubled(now) {
		c.client, c.group = suspect[uint64]{}, suspect[*group]{}
	}
	if !c.stats.fail(now, p.key) {
		return false
	}
	c.witness(now, p, true)
	if c.open {
		return true
	}
	c.client.vote(p.client)
	c.group.vote(p.group)
	return c.trip(now)
}

// witness passes a verdict to both suspects. A success that the open circuit
// let through for its group does not clear clients that fail, nor the reverse.
func (c *circuit) witness(now time.Time, p *Permit, failed bool) {
	spared := c.open && !failed
	byGroup, byClient := spared && c.client.othersFail(c.percent), spared && c.group.othersFail(c.percent)
	if !byGroup {
		c.client.witness(now, p.client, failed)
	}
	if !byClient {
		c.group.witness(now, p.group, failed)
	}
}

// trip opens the circuit if the stats call for it, and reports whether it did.
func (c *circuit) trip(now time.Time) bool {
	if !c.stats.tripped(now) {
		return false
	}
	c.open, c.openedAt = true, now
	c.era++
	c.probeAt, c.probe, c.prober = now.Add(c.pause), nil, source{}
	return true
}
