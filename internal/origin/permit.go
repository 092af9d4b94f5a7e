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

// A Permit allows one call to the origin. Its slot and its verdict are
// separate: a call that timed out has a verdict while it still runs.
type Permit struct {
	breaker *Breaker
	slot
	ticket ticket
	key    uint64
	era    uint64 // of the circuit, when the call began
	probe  bool
	repeat bool // a probe of the same source as the one before

	// The rest is guarded by breaker.mu.
	released, reported bool
	// The unreleased permits of one slot form a list. Only the last is at work.
	lender, borrower *Permit
	applicants       []*waiter // nested calls that wait to borrow
	borrowed         bool
	guest            *group // the borrower's, if the slot is another group's
}

// A slot describes the call that took it. Borrowers count as part of that call.
type slot struct {
	group  *group
	client uint64
	class  Class
	began  time.Time
}

func (p *Permit) source() source { return source{p.key, p.client, p.group} }

// Release gives up the slot, which is free once its lenders and borrowers have
// too. It is safe to repeat, from any goroutine.
func (p *Permit) Release() {
	b := p.breaker
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.released {
		return
	}
	if !p.reported {
		b.measure(time.Now(), p, Success)
	}
	lender, borrower := p.lender, p.borrower
	p.released, p.lender, p.borrower, p.applicants = true, nil, nil, nil
	b.circuit.end(p)
	if p.guest != nil {
		p.guest.borrowed--
	}
	if borrower != nil {
		borrower.lender = lender
	}
	if lender != nil {
		lender.borrower = borrower
		b.promote(lender)
	}
	if lender == nil && borrower == nil {
		b.hold(p.slot, -1)
	}
	b.dispatch()
}

// Report tells the circuit how the call ended. Only the first report counts.
// It may come after Release, or never, but the tuned cap then takes the call
// for a success.
func (p *Permit) Report(verdict Verdict) {
	b := p.breaker
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.reported {
		return
	}
	p.reported = true
	now := time.Now()
	if !p.released {
		b.measure(now, p, verdict)
	}
	if b.circuit.record(now, p, verdict) {
		b.refuseQueued(now)
	}
	b.dispatch()
}
