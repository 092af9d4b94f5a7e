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
	for len(p.applicants) > 0 && !p.applicants[0].queued() {
		p.applicants = p.applicants[1:]
	}
	for i := 0; p.borrower == nil && i < len(p.applicants); i++ {
		if w := p.applicants[i]; w.queued() && p.mayLend(w.group) {
			b.settle(w, p.lend(w.request), nil)
		}
	}
}

// resumeLending serves the nested calls that only their group's cap held back.
func (b *Breaker) resumeLending() {
	for _, g := range b.holders.all {
		if !g.heldBack || g.full() {
			continue
		}
		g.heldBack = false
		for _, w := range b.queue.all() {
			if p := w.Lenders.best(b); w.group == g && p != nil && p.mayLend(g) {
				b.settle(w, p.lend(w.request), nil)
			}
		}
	}
}

// mayLend reports whether a call of g may run on p's slot now. A slot that counts
// against g's cap already is exempt from it, or a recursive load would wait for itself.
func (p *Permit) mayLend(g *group) bool {
	if p.borrower != nil {
		return false
	}
	counted := p.group == g
	for q := p; q != nil; q = q.lender {
		counted = counted || q.guest == g
	}
	if !counted && g.full() {
		g.heldBack = true
		return false
	}
	return true
}

// lend returns a permit for a nested call on p's slot.
func (p *Permit) lend(r request) *Permit {
	p.borrower = &Permit{breaker: p.breaker, slot: p.slot, key: r.Key, era: p.era, lender: p, borrowed: true}
	if r.group != p.group {
		p.borrower.guest = r.group
		r.group.borrowed++
	}
	return p.borrower
}
