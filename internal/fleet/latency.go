package fleet

import (
	"slices"
	"sync/atomic"
	"time"
)

// RoundTrip returns the least time that a recent call to Redis took, or 0 before
// the first. Being the least, it leaves out handshakes and passing stalls.
func (f *Fleet) RoundTrip() time.Duration { return time.Duration(f.latency.least.Load()) }

type latency struct {
	least  atomic.Int64
	recent []time.Duration // only the follower touches it
}

func (l *latency) observe(took time.Duration) {
	const window = 4
	l.recent = append(l.recent[max(len(l.recent)+1-window, 0):], took)
	l.least.Store(int64(slices.Min(l.recent)))
}
