// Package origin decides which calls may reach the user's handler: a circuit,
// then a gate of limited slots with a bounded, fair queue in front of it.
//
// It keeps no goroutine, and every channel and timer belongs to one wait, so
// a Breaker works in a synctest bubble wherever it was built.
package origin

import (
	"context"
	"errors"
	"sync"
	"time"
)

// The reasons for which the origin gives no response.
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
	mu    sync.Mutex
	*gate // nil until first used; as a pointer, it keeps a Breaker comparable
}

type gate struct {
	cfg     Config // resolved
	circuit circuit
	tuner   tuner
	share   share

	running, uploads, low int // slots held: in all, by Upload, and by Low and Refresh
	holders               holders
	meanHold              time.Duration // how long recent calls held a slot

	queue            queue
	loads, refreshes pacer
	paced            *waiter // the one whose timer is set for the pace
	refusals         refusals
}

// New returns a Breaker, or an error that names the wrong setting.
func New(cfg Config) (*Breaker, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &Breaker{given: cfg}, nil
}

// lock takes b.mu, and applies the settings on first use.
func (b *Breaker) lock() {
	b.mu.Lock()
	if b.gate != nil {
		return
	}
	cfg := b.given.resolved()
	b.gate = new(gate)
	b.cfg, b.holders.groups = cfg, map[string]*group{}
	b.circuit = newCircuit(cfg)
	b.tuner = newTuner(cfg)
	b.share.slots = orUnlimited(cfg.FleetMaxConcurrent)
	b.loads, b.refreshes = newPacer(cfg.LoadsPerSecond), newPacer(cfg.RefreshesPerSecond)
}

// Acquire waits its turn for a slot, or borrows one from c.Lenders. It fails
// with ErrOpen, ErrBusy or the context's error.
func (b *Breaker) Acquire(ctx context.Context, c Call) (*Permit, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.lock()
	defer b.mu.Unlock()
	r, lender := b.request(c), c.Lenders.best(b)
	if lender != nil && lender.mayLend(r.group) {
		return lender.lend(r), nil
	}
	now := time.Now()
	if b.tuner.phase != resting {
		b.tuner.tick(now, b.load())
		b.dispatch()
	}
	b.holders.arrive(now, r, b.headroom())
	if b.admits(now, r) {
		return b.admit(now, r), nil
	}
	if lender == nil {
		displaced, err := b.place(now, r)
		if err != nil {
			return nil, b.refuse(now, r, err)
		}
		if displaced != nil {
			b.settle(displaced, nil, b.refuse(now, displaced.request, ErrBusy))
		}
	}
	return b.wait(ctx, now, r)
}

// Refusal returns the error with which Acquire would fail without waiting, or
// nil. It takes nothing, but an error counts as a refused call.
func (b *Breaker) Refusal(c Call) error {
	b.lock()
	defer b.mu.Unlock()
	now, r := time.Now(), b.request(c)
	if b.admits(now, r) || c.Lenders.best(b) != nil {
		return nil
	}
	if _, err := b.place(now, r); err != nil {
		return b.refuse(now, r, err)
	}
	return nil
}

// Spares reports whether the circuit lets c pass, though it may be open for another source.
func (b *Breaker) Spares(c Call) bool {
	b.lock()
	defer b.mu.Unlock()
	return !b.circuit.blocks(b.request(c).source())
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
