package origin

import (
	"cmp"
	"math"
	"time"
)

// The methods in this file need b.mu held.

const unlimited = math.MaxInt32

func orUnlimited(limit int) int { return cmp.Or(min(max(limit, 0), unlimited), unlimited) }

// capacity returns the cap in force.
func (b *Breaker) capacity() int { return min(b.tuned(), b.share.slots) }

// tuned returns the tuner's cap plus the slots of uploads, up to MaxConcurrent.
// Uploads end when their clients please, so they could otherwise fill a cap that has fallen.
func (b *Breaker) tuned() int { return b.tuner.cap + min(b.uploads, b.tuner.ceiling-b.tuner.cap) }

// admits reports whether a newcomer may have a slot without waiting.
func (b *Breaker) admits(now time.Time, r request) bool {
	return b.circuit.allows(now, r.source()) && b.hasSlot(now, r) && b.next(now) == nil &&
		b.loads.delay(now, 0) == 0 && (r.Class != Refresh || b.refreshes.delay(now, 0) == 0)
}

// hasSlot reports whether a slot is free that r may take.
func (b *Breaker) hasSlot(now time.Time, r request) bool {
	slots := b.capacity()
	quarter := max(min(b.tuner.cap, slots)/4, 1)
	if slots == unlimited && r.Class != Upload {
		quarter = defaultMaxConcurrent / 4
	}
	switch free := slots - b.running; {
	case r.group.full(), r.Class == Upload && b.uploads >= quarter, !r.Class.queues() && b.low >= quarter:
		return false
	case free > b.headroom():
		return true
	case free > 0:
		return !b.holders.crowdsOut(now, r, b.headroom())
	default:
		// A cut may take seconds to drain. It does not hold up bystanders meanwhile.
		return b.mayOverdraw() && b.running-b.holders.heldByOther(r, b.running) < max(slots/2, 1)
	}
}

// headroom is the number of slots that slow, heavy users leave free for the others.
func (b *Breaker) headroom() int { return max(b.capacity()/16, 1) }

// mayOverdraw reports whether the only cap that is reached is one just lowered by the tuner.
func (b *Breaker) mayOverdraw() bool {
	return b.tuner.draining() && b.running < min(b.tuner.ceiling, b.share.slots)
}

func (b *Breaker) admit(now time.Time, r request) *Permit {
	p := &Permit{breaker: b, key: r.Key, slot: slot{group: r.group, client: r.Client, class: r.Class, began: now}}
	b.holders.begin(now, p.slot, b.slowCall())
	b.hold(p.slot, 1)
	b.loads.take(now)
	if r.Class == Refresh {
		b.refreshes.take(now)
	}
	b.circuit.begin(now, p)
	b.share.want(b.running + b.queue.len)
	if r.Class != Upload {
		p.ticket = b.tuner.begin(now, b.load(), &r.group.baseline)
	}
	return p
}

// hold counts n more slots as held like s.
func (b *Breaker) hold(s slot, n int) {
	b.running += n
	b.holders.add(s, n)
	switch s.class {
	case Upload:
		b.uploads += n
	case Low, Refresh:
		b.low += n
	case Normal:
	}
}

// slowCall is the duration from which a call keeps a queue waiting for long.
func (b *Breaker) slowCall() time.Duration { return b.cfg.QueueTimeout / 10 }

// measure learns from a call that has just ended.
func (b *Breaker) measure(now time.Time, p *Permit, verdict Verdict) {
	if p.borrowed {
		return
	}
	took := now.Sub(p.began)
	b.holders.end(now, p.slot, took, b.slowCall())
	if p.class != Upload {
		b.meanHold = cmp.Or(b.meanHold, took)
		b.meanHold += (took - b.meanHold) / 64
		b.tuner.end(now, b.load(), &p.group.baseline, p.ticket, took, verdict)
	}
}

// load describes the calls in flight to the tuner.
func (b *Breaker) load() load {
	full := max(b.capacity()-b.headroom(), 1)
	if b.capacity() == unlimited {
		full = defaultMaxConcurrent
	}
	return load{running: b.running - b.uploads, full: b.running >= full}
}
