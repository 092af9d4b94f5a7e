package origin

import (
	"slices"
	"sync"
)

// Lenders holds the permits of the calls that wait for a nested one. The nested
// call runs on one of their slots, since calls that hold every slot while they
// queue for another would stall the gate. The zero value is ready to use.
type Lenders struct {
	mu      sync.Mutex // taken after Breaker.mu
	permits []*Permit
	waiters []*waiter // the queued calls that an added permit could serve
}

// Add offers p's slot until p is released. It may be called from any goroutine,
// before or during Acquire. A nil permit, or another breaker's, is ignored.
func (l *Lenders) Add(p *Permit) {
	if p == nil {
		return
	}
	b := p.breaker
	b.lock()
	defer b.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.released || slices.Contains(l.permits, p) {
		return
	}
	l.permits = slices.DeleteFunc(l.permits, func(q *Permit) bool { return q.breaker == b && q.released })
	l.permits = append(l.permits, p)
	for _, w := range l.waiters {
		if w.breaker == b {
			p.applicants = append(p.applicants, w)
		}
	}
	b.promote(p)
}

// The methods below need b.mu held.

// best returns a permit of b that can lend now, or else one that is lent out,
// or nil.
func (l *Lenders) best(b *Breaker) (lender *Permit) {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.permits {
		if p.breaker == b && !p.released && (lender == nil || lender.borrower != nil) {
			lender = p
		}
	}
	return lender
}

// enlist puts w in line for every lender, present and future.
func (l *Lenders) enlist(w *waiter) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters = append(l.waiters, w)
	for _, p := range l.permits {
		if p.breaker == w.breaker && !p.released {
			p.applicants = append(p.applicants, w)
		}
	}
}

// promote lends p's slot, if it is idle, to the first call that still waits for it.
func (b *Breaker) promote(p *Permit) {
	for p.borrower == nil && len(p.applicants) > 0 {
		w := p.applicants[0]
		p.applicants = p.applicants[1:]
		if w.queued() {
			b.settle(w, p.lend(w.Key), nil)
		}
	}
}
