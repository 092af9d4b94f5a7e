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

// A Breaker guards one origin. It is safe for concurrent use.
type Breaker struct {
	cfg Config // resolved

	// mu guards the rest, so that a call takes its slot, its place in the
	// pace and the probe together or not at all.
	mu         sync.Mutex
	circuit    circuit
	queue      queue // empty while the circuit is open
	running    int
	loads      pacer
	refreshing int
	refreshes  pacer
	uploads    int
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
	cfg = cfg.resolved()
	b := &Breaker{cfg: cfg, loads: newPacer(cfg.LoadsPerSecond), refreshes: newPacer(cfg.RefreshesPerSecond)}
	if cfg.FailurePercent > 0 {
		tally, err := newTally(cfg)
		if err != nil {
			return nil, err
		}
		b.circuit = circuit{tally: tally, pause: cfg.Pause, timeout: cfg.Timeout}
	}
	return b, nil
}

// Acquire waits its turn for a slot. It fails with ErrOpen, ErrBusy or the
// context's error.
//
// key identifies the resource, whose failures then count once per window. With
// key 0, every failure counts.
func (b *Breaker) Acquire(ctx context.Context, key uint64) (*Permit, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	now := time.Now()
	permit, err := b.enter(now, key)
	if !errors.Is(err, ErrBusy) || !b.worthQueueing(now) {
		b.mu.Unlock()
		return permit, err
	}
	w := b.queue.join()
	b.mu.Unlock()
	return b.wait(ctx, w, key)
}

// TryAcquire is Acquire without the queue: it fails with ErrBusy unless a slot
// is free and nobody waits.
func (b *Breaker) TryAcquire(key uint64) (*Permit, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.enter(time.Now(), key)
}

// Refusal returns the error with which Acquire would fail without waiting, or nil.
func (b *Breaker) Refusal(key uint64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if err := b.obstacle(now, key); !errors.Is(err, ErrBusy) || !b.worthQueueing(now) {
		return err
	}
	return nil
}

// wait blocks until w has a permit or a reason to give up.
func (b *Breaker) wait(ctx context.Context, w *waiter, key uint64) (*Permit, error) {
	deadline := time.Now().Add(b.cfg.QueueTimeout)
	timer := time.NewTimer(b.cfg.QueueTimeout)
	defer timer.Stop()
	for {
		permit, sleep, err := b.advance(ctx, w, key, deadline)
		if permit != nil || err != nil {
			return permit, err
		}
		timer.Reset(sleep)
		select {
		case <-w.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// advance takes w out of the queue with a permit or an error, or else says how
// long it may sleep unless woken.
func (b *Breaker) advance(ctx context.Context, w *waiter, key uint64, deadline time.Time) (permit *Permit, sleep time.Duration, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.checkCircuit(now)
	turn := b.queue.isFirst(w) && b.hasSlot()
	delay, left := b.loads.delay(now, 0), deadline.Sub(now)
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case w.refused:
		err = ErrOpen
	case turn && delay == 0:
		permit = b.admit(now, key)
	case left <= 0:
		err = ErrBusy
	case turn:
		return nil, min(delay, left), nil
	default:
		return nil, left, nil
	}
	b.queue.leave(w)
	return permit, 0, err
}

// StartRefresh reports whether a background refresh may start now. If so, the
// caller goes on to TryAcquire, and calls EndRefresh whatever comes of it.
func (b *Breaker) StartRefresh() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.refreshing >= b.quarter() || b.refreshes.delay(now, 0) > 0 || !b.hasRoom(now) || !b.circuit.allows(now, 0) {
		return false
	}
	b.refreshing++
	b.refreshes.take(now)
	return true
}

// EndRefresh ends a refresh that StartRefresh allowed.
func (b *Breaker) EndRefresh() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refreshing--
}

// StartUpload reports whether a call that its client will pace may go on to
// Acquire. If so, the caller calls EndUpload whatever comes of it.
func (b *Breaker) StartUpload() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cfg.MaxConcurrent > 0 && b.uploads >= b.quarter() {
		return false
	}
	b.uploads++
	return true
}

// EndUpload ends an upload that StartUpload allowed.
func (b *Breaker) EndUpload() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.uploads--
}

// quarter is the share of the slots that refreshes may hold, and that uploads may.
func (b *Breaker) quarter() int { return max(cmp.Or(b.cfg.MaxConcurrent, defaultMaxConcurrent)/4, 1) }

// Timeout returns the time that the caller must allow a call, or 0 for no limit.
func (b *Breaker) Timeout() time.Duration { return b.cfg.Timeout }

// RetryAfter returns the time until an open circuit's next probe, and one
// second when there is no such time to wait for.
func (b *Breaker) RetryAfter() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if left := time.Until(b.circuit.probeAt); b.circuit.open && left > 0 {
		return left
	}
	return time.Second
}

// Stats returns the present state and changes nothing.
func (b *Breaker) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Stats{Open: b.circuit.open, Running: b.running, Queued: b.queue.len(), Capacity: b.cfg.MaxConcurrent}
}

// The methods below need b.mu held.

// enter admits a newcomer that need not wait.
func (b *Breaker) enter(now time.Time, key uint64) (*Permit, error) {
	if err := b.obstacle(now, key); err != nil {
		return nil, err
	}
	return b.admit(now, key), nil
}

// obstacle returns what keeps a newcomer from a slot, or nil.
func (b *Breaker) obstacle(now time.Time, key uint64) error {
	b.checkCircuit(now)
	switch {
	case b.circuit.allows(now, key) && b.hasRoom(now):
		return nil
	case b.circuit.open:
		return ErrOpen
	default:
		return ErrBusy
	}
}

func (b *Breaker) admit(now time.Time, key uint64) *Permit {
	permit := &Permit{breaker: b, key: key}
	b.running++
	b.loads.take(now)
	b.circuit.begin(now, permit)
	return permit
}

// checkCircuit runs before each admission as well as after each verdict,
// because the tally may not have caught up with the verdict that trips it.
func (b *Breaker) checkCircuit(now time.Time) {
	if b.circuit.trip(now) {
		b.queue.refuseAll()
	}
}

func (b *Breaker) hasSlot() bool {
	return b.cfg.MaxConcurrent == 0 || b.running < b.cfg.MaxConcurrent
}

func (b *Breaker) hasRoom(now time.Time) bool {
	return b.queue.len() == 0 && b.hasSlot() && b.loads.delay(now, 0) == 0
}

// worthQueueing reports whether the queue has a place from which the pace of
// loads lets a call through in time.
func (b *Breaker) worthQueueing(now time.Time) bool {
	ahead := b.queue.len()
	return ahead < b.cfg.MaxQueue && b.loads.delay(now, ahead) <= b.cfg.QueueTimeout
}
