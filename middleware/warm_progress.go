package middleware

import (
	"slices"
	"sync"
)

// warmRounds holds the progress of the rounds of warm-ups that are under way.
type warmRounds struct {
	mu     sync.Mutex // guards rounds, and what they point to
	rounds []*WarmupResult
}

// begin lists a round until end is called.
func (w *warmRounds) begin(total int) (update func(WarmupResult), end func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	round := &WarmupResult{Total: total}
	w.rounds = append(w.rounds, round)
	update = func(result WarmupResult) {
		w.mu.Lock()
		defer w.mu.Unlock()
		*round = result
	}
	return update, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.rounds = slices.DeleteFunc(w.rounds, func(other *WarmupResult) bool { return other == round })
	}
}

func (w *warmRounds) list() []WarmupResult {
	w.mu.Lock()
	defer w.mu.Unlock()
	results := make([]WarmupResult, len(w.rounds))
	for i, round := range w.rounds {
		results[i] = *round
		results[i].Failures = slices.Clone(round.Failures)
	}
	return results
}
