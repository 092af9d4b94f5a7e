package origin

import "time"

const (
	// window is the longest that hystrix remembers a call: the current second
	// and the ten before it.
	window = 11 * time.Second

	// maxBlamed bounds the memory of failed keys. Forgetting them all costs
	// one more failure per key, among thousands.
	maxBlamed = 4096
)

// A callStats tells hystrix how calls ended and asks it whether too many failed.
// It is not safe for concurrent use.
type callStats struct {
	minCalls, percent int
	hystrix           *hystrixCircuit // nil until the first call

	// Successes reach hystrix in a batch for each second, but for those that
	// may bring a window of failures up to minCalls.
	second         int64
	calls, batched int

	blamed      map[uint64]time.Time // when each key's failure was last counted
	lastFailure time.Time
	doubtUntil  time.Time // until when the window holds failures that no one key explains
}

func (t *callStats) succeed(now time.Time) {
	if now.Unix() == t.second && (t.calls >= t.minCalls || !now.Before(t.doubtUntil)) {
		t.batched++
	} else {
		t.count(now, false)
	}
}

// fail counts a failure, unless it is a key's second in the window, and
// reports whether it did.
func (t *callStats) fail(now time.Time, key uint64) bool {
	if key != 0 {
		if now.Sub(t.blamed[key]) < window {
			return false
		}
		if t.blamed == nil || len(t.blamed) == maxBlamed {
			t.blamed = map[uint64]time.Time{}
		}
		t.blamed[key] = now
	}
	// An earlier failure in the window must have been another key's.
	if key == 0 || t.troubled(now) {
		t.doubtUntil = now.Add(window)
	}
	t.lastFailure = now
	t.count(now, true)
	return true
}

// troubled reports whether the window holds a failure.
func (t *callStats) troubled(now time.Time) bool { return now.Sub(t.lastFailure) < window }

// count passes one call to hystrix, after the batch before it.
func (t *callStats) count(now time.Time, failed bool) {
	if t.hystrix == nil {
		t.hystrix = newHystrixCircuit(t.minCalls, t.percent)
	}
	t.hystrix.addSuccesses(t.second, t.batched)
	t.hystrix.add(failed)
	if now.Unix() != t.second {
		t.second, t.calls = now.Unix(), 0
	}
	t.calls, t.batched = t.calls+1, 0
}

// tripped reports whether too many calls failed. Batched successes cannot have made it so.
func (t *callStats) tripped(now time.Time) bool {
	return t.batched == 0 && now.Before(t.doubtUntil) && t.hystrix.IsOpen()
}

// reset starts a tripped callStats afresh, with one success.
func (t *callStats) reset(now time.Time) {
	t.hystrix.close()
	*t = callStats{minCalls: t.minCalls, percent: t.percent, hystrix: t.hystrix}
	t.succeed(now)
}
