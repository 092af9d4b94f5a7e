// Package origin decides which calls may reach the user's handler: a circuit,
// then a gate of limited slots with a bounded queue in front of it.
//
// It starts no goroutine, and every channel and timer belongs to one wait, so
// a Breaker built outside a synctest bubble works inside one.
package origin

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"
)

// The reasons for which the origin gives no answer.
var (
	ErrOpen    = errors.New("breaker: the circuit is open")
	ErrBusy    = errors.New("breaker: the origin is at capacity")
	ErrTimeout = errors.New("breaker: the origin timed out")
)

// A Breaker guards one origin. It is safe for concurrent use, and its zero
// value has the default settings.
type Breaker struct {
	given Config

	// mu guards the rest, so that a call takes its slot, its place in the
	// pace and the probe together or not at all.
	mu                    sync.Mutex
	ready                 bool
	cfg                   Config // resolved
	circuit               circuit
	queue                 queue
	paced                 *waiter // the one whose timer is set for the pace
	running, uploads, low int
	loads, refreshes      pacer
}

// Stats mirrors breaker.Stats, which documents the fields.
type Stats struct {
	Open     bool
	Running  int
	Queued   int
	Capacity int
}

// New returns a Breaker, or an error that names the wrong setting.
func New(cfg Config) (*Breaker, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	b := &Breaker{given: cfg}
	b.lock()
	defer b.mu.Unlock()
	return b, nil
}

// lock takes b.mu, and applies the settings on first use.
func (b *Breaker) lock() {
	b.mu.Lock()
	if b.ready {
		return
	}
	cfg := b.given.resolved()
	b.ready, b.cfg = true, cfg
	b.loads, b.refreshes = newPacer(cfg.LoadsPerSecond), newPacer(cfg.RefreshesPerSecond)
	if cfg.FailurePercent > 0 {
		b.circuit = circuit{tally: newTally(cfg), pause: cfg.Pause, timeout: cfg.Timeout}
	}
}

// Acquire waits its turn for a slot, or borrows one from c.Lenders. It fails
// with ErrOpen, ErrBusy or the context's error.
func (b *Breaker) Acquire(ctx context.Context, c Call) (*Permit, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.checkCircuit(now)
	lender := c.Lenders.best(b)
	switch {
	case lender != nil && lender.borrower == nil:
		return lender.lend(c), nil
	case b.admits(now, c):
		return b.admit(now, c), nil
	case lender == nil:
		if err := b.queueRefusal(now, c); err != nil {
			return nil, err
		}
	}
	return b.wait(ctx, now, c)
}

// Refusal returns the error with which Acquire would fail without waiting, or nil.
func (b *Breaker) Refusal(c Call) error {
	b.lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.checkCircuit(now)
	if b.admits(now, c) || c.Lenders.best(b) != nil {
		return nil
	}
	return b.queueRefusal(now, c)
}

// Timeout returns the time that the caller must allow a call, or 0 for no limit.
func (b *Breaker) Timeout() time.Duration { return setting(b.given.Timeout, defaultTimeout) }

// RetryAfter returns the time until an open circuit's next probe, and one
// second when there is no such time to wait for.
func (b *Breaker) RetryAfter() time.Duration {
	b.lock()
	defer b.mu.Unlock()
	if left := time.Until(b.circuit.probeAt); b.circuit.open && left > 0 {
		return left
	}
	return time.Second
}

// Stats returns the present state and changes nothing.
func (b *Breaker) Stats() Stats {
	b.lock()
	defer b.mu.Unlock()
	return Stats{Open: b.circuit.open, Running: b.running, Queued: b.queue.len(), Capacity: b.cfg.MaxConcurrent}
}

// The methods below need b.mu held.

// wait queues c until it has a permit or a reason to give up. It unlocks b.mu
// while it sleeps.
func (b *Breaker) wait(ctx context.Context, since time.Time, c Call) (*Permit, error) {
	w := &waiter{breaker: b, call: c, wake: make(chan struct{}, 1)}
	b.queue.push(w)
	c.Lenders.enlist(w)
	timer := time.NewTimer(b.cfg.QueueTimeout)
	defer timer.Stop()
	for b.dispatch(); w.queued(); {
		now, limit := time.Now(), b.cfg.QueueTimeout
		if c.Lenders.best(b) != nil {
			limit = max(limit, b.cfg.Timeout)
		}
		sleep := limit - now.Sub(since)
		if err := ctx.Err(); err != nil || sleep <= 0 {
			b.settle(w, nil, cmp.Or(err, ErrBusy))
		} else {
			if delay := b.loads.delay(now, 0); delay > 0 && b.next() == w {
				sleep = min(sleep, delay)
			}
			timer.Reset(sleep)
			b.mu.Unlock()
			select {
			case <-w.wake:
			case <-timer.C:
			case <-ctx.Done():
			}
			b.mu.Lock()
		}
		b.dispatch()
	}
	return w.permit, w.err
}

// dispatch hands free slots to waiters. If only the pace holds the next one
// back, that one is woken to set its timer.
func (b *Breaker) dispatch() {
	for w := b.next(); w != nil; w = b.next() {
		now := time.Now()
		if b.loads.delay(now, 0) > 0 {
			if b.paced != w {
				b.paced = w
				w.signal()
			}
			return
		}
		b.settle(w, b.admit(now, w.call), nil)
	}
}

// next returns the waiter whose turn it is, if there is a slot for it.
func (b *Breaker) next() *waiter {
	if b.circuit.open || !b.hasSlot(Normal) {
		b.paced = nil
		return nil
	}
	return b.queue.first(func(w *waiter) bool { return b.hasSlot(w.call.Class) })
}

// settle takes w out of the queue with a permit or an error.
func (b *Breaker) settle(w *waiter, p *Permit, err error) {
	b.queue.remove(w)
	w.permit, w.err = p, err
	w.signal()
}

// admits reports whether a newcomer may have a slot without waiting.
func (b *Breaker) admits(now time.Time, c Call) bool {
	return b.circuit.allows(now, c.Key) && b.hasSlot(c.Class) && b.next() == nil && b.loads.delay(now, 0) == 0 &&
		(c.Class != Refresh || b.refreshes.delay(now, 0) == 0)
}

// queueRefusal returns why c may not queue, or nil.
func (b *Breaker) queueRefusal(now time.Time, c Call) error {
	switch ahead := b.queue.len(); {
	case b.circuit.open:
		return ErrOpen
	case !c.Class.queues() || ahead >= b.cfg.MaxQueue || b.loads.delay(now, ahead) > b.cfg.QueueTimeout:
		return ErrBusy
	}
	return nil
}

func (b *Breaker) admit(now time.Time, c Call) *Permit {
	p := &Permit{breaker: b, key: c.Key, class: c.Class}
	b.hold(c.Class, 1)
	b.loads.take(now)
	if c.Class == Refresh {
		b.refreshes.take(now)
	}
	b.circuit.begin(now, p)
	return p
}

// hold counts n more slots as held by a class.
func (b *Breaker) hold(class Class, n int) {
	b.running += n
	switch class {
	case Upload:
		b.uploads += n
	case Low, Refresh:
		b.low += n
	case Normal:
	}
}

// checkCircuit runs before each admission as well as after each verdict,
// because the tally may not have caught up with the verdict that trips it.
func (b *Breaker) checkCircuit(now time.Time) {
	if !b.circuit.trip(now) {
		return
	}
	outermost := func(w *waiter) bool { return w.call.Lenders.best(b) == nil }
	for w := b.queue.first(outermost); w != nil; w = b.queue.first(outermost) {
		b.settle(w, nil, ErrOpen)
	}
}

func (b *Breaker) hasSlot(class Class) bool {
	slots := b.cfg.MaxConcurrent
	quarter := max(cmp.Or(slots, defaultMaxConcurrent)/4, 1)
	switch {
	case slots > 0 && b.running >= slots:
		return false
	case class == Upload:
		return slots == 0 || b.uploads < quarter
	default:
		return class == Normal || b.low < quarter
	}
}
