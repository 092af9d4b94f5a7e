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

// A Permit is leave to call the origin once. Its slot and its verdict are
// separate: a call that timed out has a verdict while it still runs.
type Permit struct {
	breaker *Breaker
	key     uint64
	era     uint64 // of the circuit, when the call began
	repeat  bool   // a probe by the key that also took the one before

	released, reported bool // guarded by breaker.mu
}

// Release frees the slot. It is safe to repeat, from any goroutine.
func (p *Permit) Release() {
	b := p.breaker
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.released {
		return
	}
	p.released = true
	b.running--
	b.circuit.end(p)
	b.queue.wakeFirst()
}

// Report tells the circuit how the call ended. Only the first report counts.
// It may come before or after Release, or never.
func (p *Permit) Report(verdict Verdict) {
	b := p.breaker
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.reported {
		return
	}
	p.reported = true
	now := time.Now()
	b.circuit.record(now, p, verdict)
	b.checkCircuit(now)
}
