package origin

import (
	"crypto/rand"
	"time"

	"github.com/afex/hystrix-go/hystrix"
)

const (
	// window is the longest that hystrix remembers a call: the current second
	// and the ten before it.
	window = 11 * time.Second

	// maxBlamed bounds the memory of failed keys. Forgetting them all costs
	// one more failure per key, among thousands.
	maxBlamed = 4096
)

// A tally tells hystrix how calls ended and asks it whether too many failed.
// It is not safe for concurrent use.
type tally struct {
	hystrix  *hystrix.CircuitBreaker
	minCalls int

	calls       int                  // counted since the last reset, up to minCalls
	blamed      map[uint64]time.Time // when each key's failure was last counted
	lastFailure time.Time
	doubtUntil  time.Time // until when the window holds failures that no one key explains
}

func newTally(cfg Config) *tally {
	// hystrix keeps circuits by name for the life of the process, so a name
	// must not come back, as an address would after a collection.
	name := "breakwater-" + rand.Text()
	hystrix.ConfigureCommand(name, hystrix.CommandConfig{
		RequestVolumeThreshold: cfg.MinCalls,
		ErrorPercentThreshold:  cfg.FailurePercent,
	})
	circuit, _, _ := hystrix.GetCircuit(name) // it has no error to give
	return &tally{hystrix: circuit, minCalls: cfg.MinCalls, blamed: map[uint64]time.Time{}}
}

// add counts a call, unless it is a key's second failure in the window.
func (t *tally) add(now time.Time, key uint64, verdict Verdict) {
	if verdict != Success && !t.blame(now, key) {
		return
	}
	t.calls = min(t.calls+1, t.minCalls)
	// The only error is a full channel, and a sample serves as well.
	_ = t.hystrix.ReportEvent([]string{verdict.String()}, now, 0)
}

// blame notes a failure and reports whether it counts.
func (t *tally) blame(now time.Time, key uint64) bool {
	if key != 0 {
		if now.Sub(t.blamed[key]) < window {
			return false
		}
		if len(t.blamed) == maxBlamed {
			clear(t.blamed)
		}
		t.blamed[key] = now
	}
	// An earlier failure in the window must have been another key's.
	if key == 0 || now.Sub(t.lastFailure) < window {
		t.doubtUntil = now.Add(window)
	}
	t.lastFailure = now
	return true
}

// tripped reports whether too many calls failed. hystrix counts on a goroutine
// of its own, so the answer can turn true a moment after add. Once it has, call
// nothing but reset: hystrix closes on any success.
func (t *tally) tripped(now time.Time) bool {
	// Our own count keeps events that hystrix took in late, after a reset,
	// from tripping it on their own.
	return t.calls == t.minCalls && now.Before(t.doubtUntil) && t.hystrix.IsOpen()
}

// reset starts a tripped tally afresh, with one success.
func (t *tally) reset(now time.Time) {
	t.calls, t.lastFailure, t.doubtUntil = 0, time.Time{}, time.Time{}
	clear(t.blamed)
	t.add(now, 0, Success)
}
