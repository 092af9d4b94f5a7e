package origin

import "time"

// A Verdict says how a call to the origin ended.
type Verdict uint8

// The verdicts. A call whose client left, or that the gate refused, has none.
const (
	Success Verdict = iota
	Failure
	Timeout
)

// String returns the verdict's name, which is also that of its hystrix event.
func (v Verdict) String() string {
	switch v {
	case Success:
		return "success"
	case Timeout:
		return "timeout"
	default:
		return "failure"
	}
}

// A Permit allows one call to the origin. Its slot and its verdict are
// separate: a call that timed out has a verdict while it still runs.
type Permit struct {
	breaker *Breaker
	key     uint64
	class   Class  // of the call that took the slot
	era     uint64 // of the circuit, when the call began
	repeat  bool   // a probe by the key that also took the one before

	// The rest is guarded by breaker.mu.
	released, reported bool
	// The unreleased permits of one slot form a list. Only the last is at work.
	lender, borrower *Permit
	applicants       []*waiter // nested calls that wait to borrow
}

// lend returns a permit for c on p's slot.
func (p *Permit) lend(c Call) *Permit {
	p.borrower = &Permit{breaker: p.breaker, key: c.Key, class: p.class, era: p.era, lender: p}
	return p.borrower
}

// Release gives up the slot, which is free once its lenders and borrowers have
// too. It is safe to repeat, from any goroutine.
func (p *Permit) Release() {
	b := p.breaker
	b.lock()
	defer b.mu.Unlock()
	if p.released {
		return
	}
	lender, borrower := p.lender, p.borrower
	p.released, p.lender, p.borrower, p.applicants = true, nil, nil, nil
	b.circuit.end(p)
	if borrower != nil {
		borrower.lender = lender
	}
	if lender != nil {
		lender.borrower = borrower
		b.promote(lender)
	}
	if lender == nil && borrower == nil {
		b.hold(p.class, -1)
		b.dispatch()
	}
}

// Report tells the circuit how the call ended. Only the first report counts.
// It may come before or after Release, or never.
func (p *Permit) Report(verdict Verdict) {
	b := p.breaker
	b.lock()
	defer b.mu.Unlock()
	if p.reported {
		return
	}
	p.reported = true
	now := time.Now()
	b.circuit.record(now, p, verdict)
	b.checkCircuit(now)
	b.dispatch()
}
