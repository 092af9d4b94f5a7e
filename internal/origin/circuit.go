package origin

import "time"

// A circuit opens when its tally trips and closes when a probe succeeds. It
// hands out the probes itself, because hystrix would spend one on a call that
// gets no slot, or all of them on one key. The zero circuit never opens. It is
// not safe for concurrent use.
type circuit struct {
	tally   *tally
	pause   time.Duration
	timeout time.Duration

	open bool
	// era changes whenever open does. A call from an earlier era says nothing
	// of the origin as it is now.
	era uint64

	probeAt      time.Time // when the next probe is due
	probe        *Permit   // the latest probe, until it ends
	probeExpires time.Time // when to give up on a probe that never ends

	// The key that took the latest probe may be broken in itself. It waits
	// twice as long as the others, and its next probes do not use up theirs.
	prober   uint64
	proberAt time.Time
}

// trip opens the circuit if the tally calls for it, and reports whether it did.
func (c *circuit) trip(now time.Time) bool {
	if c.open || c.tally == nil || !c.tally.tripped(now) {
		return false
	}
	c.open = true
	c.era++
	c.probeAt, c.probe, c.prober = now.Add(c.pause), nil, 0
	return true
}

// allows reports whether a call for key may run, if only as a probe.
func (c *circuit) allows(now time.Time, key uint64) bool {
	switch {
	case !c.open:
		return true
	case c.probe != nil && now.Before(c.probeExpires):
		return false
	case c.probedLast(key):
		return !now.Before(c.proberAt)
	default:
		return !now.Before(c.probeAt)
	}
}

func (c *circuit) probedLast(key uint64) bool {
	return key != 0 && key == c.prober
}

// begin notes the start of a call that the circuit allows.
func (c *circuit) begin(now time.Time, p *Permit) {
	p.era = c.era
	if !c.open {
		return
	}
	p.repeat = c.probedLast(p.key)
	c.probe, c.probeExpires, c.prober = p, now.Add(c.timeout+c.pause), p.key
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

// record takes a call's verdict.
func (c *circuit) record(now time.Time, p *Permit, verdict Verdict) {
	c.end(p)
	switch {
	case c.tally == nil || p.era != c.era:
	case !c.open:
		c.tally.add(now, p.key, verdict)
	case verdict == Success:
		c.open = false
		c.era++
		c.tally.reset(now)
	default:
		c.postpone(now, p)
	}
}
