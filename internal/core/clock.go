package core

import (
	"sync/atomic"
	"time"
)

// A clock tells the time for half the cost of time.Now, by reading only the
// monotonic clock. Set again each second, it follows steps of the wall clock.
type clock struct {
	start time.Time
	wall  atomic.Int64 // Unix nanoseconds at start, as last seen
}

func (c *clock) set(now time.Time) { c.wall.Store(now.UnixNano() - int64(now.Sub(c.start))) }

// now returns Unix milliseconds.
func (c *clock) now() int64 { return (c.wall.Load() + int64(time.Since(c.start))) / 1e6 }
