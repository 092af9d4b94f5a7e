package origin

import (
	"cmp"
	"container/list"
	"context"
	"time"
)

// The methods in this file need b.mu held.

// A waiter is a call in the queue.
type waiter struct {
	request
	breaker *Breaker
	wake    chan struct{} // holds one signal, so that none is lost between two waits
	lane    *lane
	place   *list.Element

	// One of these is set when it leaves the queue.
	permit *Permit
	err    error
}

func (w *waiter) queued() bool { return w.permit == nil && w.err == nil }

// signal wakes whoever waits on c, now or next.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// wait queues r until it has a permit or a reason to give up. It unlocks b.mu
// while it sleeps.
func (b *Breaker) wait(ctx context.Context, since time.Time, r request) (*Permit, error) {
	w := &waiter{request: r, breaker: b, wake: make(chan struct{}, 1)}
	b.queue.push(w)
	r.Lenders.enlist(w)
	b.share.lack(b.running, b.queue.len)
	timer := time.NewTimer(b.cfg.QueueTimeout)
	defer timer.Stop()
	for b.dispatch(); w.queued(); b.dispatch() {
		now := time.Now()
		switch left := b.maxWait(w) - now.Sub(since); {
		case ctx.Err() != nil:
			b.settle(w, nil, ctx.Err())
		case left <= 0:
			b.settle(w, nil, b.refuse(now, r, ErrBusy))
		default:
			if b.paced == w {
				left = min(left, b.loads.delay(now, 0))
			}
			timer.Reset(left)
			b.mu.Unlock()
			select {
			case <-w.wake:
			case <-timer.C:
			case <-ctx.Done():
			}
			b.mu.Lock()
		}
	}
	return w.permit, w.err
}

// maxWait returns how long w may queue. The pieces of a page take turns on its
// slot, for as long as the page may run, or would by default if it has no timeout.
func (b *Breaker) maxWait(w *waiter) time.Duration {
	if w.Lenders.best(b) != nil {
		return max(b.cfg.QueueTimeout, cmp.Or(b.cfg.Timeout, defaultTimeout))
	}
	return b.cfg.QueueTimeout
}

// dispatch hands free slots to waiters. If only the pace holds the next one
// back, that one is woken to set its timer.
func (b *Breaker) dispatch() {
	paced := b.paced
	b.paced = nil
	if b.queue.len > 0 {
		b.resumeLending()
	}
	for b.queue.len > 0 {
		now := time.Now()
		w := b.next(now)
		if w == nil {
			return
		}
		if b.loads.delay(now, 0) > 0 {
			if b.paced = w; w != paced {
				signal(w.wake)
			}
			return
		}
		b.queue.remove(w, true)
		w.permit = b.admit(now, w.request)
		signal(w.wake)
	}
}

// settle takes w out of the queue with a borrowed permit or an error.
func (b *Breaker) settle(w *waiter, p *Permit, err error) {
	b.queue.remove(w, false)
	w.permit, w.err = p, err
	signal(w.wake)
}

// refuseQueued rejects the waiters for whom the circuit has opened.
func (b *Breaker) refuseQueued(now time.Time) {
	for _, w := range b.queue.all() {
		if b.circuit.blocks(w.source()) && w.Lenders.best(b) == nil {
			b.settle(w, nil, b.refuse(now, w.request, ErrOpen))
		}
	}
}
