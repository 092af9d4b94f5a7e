// Package tally counts what a pipeline does, without locks or allocation.
package tally

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/breakwater/breakwater/internal/chain"
	"github.com/breakwater/breakwater/internal/reason"
)

// Outcome is how a request ended.
type Outcome uint8

// The outcomes. middleware.PipelineStats says what each means.
const (
	Failed Outcome = iota // first, so that a request that panics counts as failed
	Hit
	Stale
	Collapsed
	Miss
	Bypass
	Write
	Passed
	Invalid
	Limited
	Filtered
	Fallback
	Unavailable
	Canceled
	numOutcomes
)

var outcomeNames = [numOutcomes]string{
	"failed", "hit", "stale", "collapsed", "miss", "bypass", "write", "passed",
	"invalid", "limited", "filtered", "fallback", "unavailable", "canceled",
}

func (o Outcome) String() string { return outcomeNames[o] }

// Result is how a run of the handler ended.
type Result uint8

// The results.
const (
	Success Result = iota
	Failure
	Timeout
	Abandoned
	numResults
)

var resultNames = [numResults]string{"success", "failure", "timeout", "canceled"}

func (r Result) String() string { return resultNames[r] }

// A stripe holds the counters that every request touches. Requests on
// different cores mostly use different stripes, and so different cache lines.
type stripe struct {
	outcomes [numOutcomes]atomic.Uint64 // but for hits
	hits     [chain.NumTiers]atomic.Uint64
	nullHits atomic.Uint64
	_        [96]byte
}

// Tally is one pipeline's counters.
type Tally struct {
	LoadTime, LeaseWait, Waiters *Histogram
	// NullLoads counts the loads that found nothing.
	NullLoads atomic.Uint64
	// NotFoundKeys are those that do not exist, and MissedKeys those that the cache lacked.
	NotFoundKeys, MissedKeys Distinct

	stripes  []stripe // a power of two
	bypasses map[reason.Reason]*atomic.Uint64
	calls    [numResults]atomic.Uint64
}

// New returns a tally of zeros.
func New() *Tally {
	seconds := []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5}
	t := &Tally{
		LoadTime:  NewHistogram(seconds),
		LeaseWait: NewHistogram(seconds),
		Waiters:   NewHistogram([]float64{0, 1, 2, 5, 10, 25, 100, 1000}),
		stripes:   make([]stripe, 2<<bits.Len(uint(runtime.GOMAXPROCS(0)))),
		bypasses:  map[reason.Reason]*atomic.Uint64{},
	}
	for _, why := range reason.All() {
		t.bypasses[why] = new(atomic.Uint64)
	}
	return t
}

// Request counts a request on the stripe that lane selects. The tier matters for a hit.
func (t *Tally) Request(lane uint32, o Outcome, tier chain.Tier, null bool) {
	s := &t.stripes[lane&uint32(len(t.stripes)-1)]
	if o != Hit {
		s.outcomes[o].Add(1)
		return
	}
	s.hits[tier].Add(1)
	if null {
		s.nullHits.Add(1)
	}
}

// Bypass counts a reason, and returns its total.
func (t *Tally) Bypass(why reason.Reason) uint64 { return t.bypasses[why].Add(1) }

// NullLoad counts a load of key that found nothing.
func (t *Tally) NullLoad(key []byte) {
	t.NullLoads.Add(1)
	t.NotFoundKeys.Add(xxhash.Sum64(key), time.Now().UnixMilli())
}

// Call counts a run of the handler.
func (t *Tally) Call(r Result, took time.Duration) {
	t.calls[r].Add(1)
	t.LoadTime.Observe(took.Seconds())
}

// Counts are a tally's totals by name. Every name is present.
type Counts struct {
	Requests, Hits, Bypasses, Calls map[string]uint64
	Total, NullHits                 uint64
}

// Counts adds up the counters.
func (t *Tally) Counts() Counts {
	c := Counts{Requests: map[string]uint64{}, Hits: map[string]uint64{}, Bypasses: map[string]uint64{}, Calls: map[string]uint64{}}
	for i := range t.stripes {
		s := &t.stripes[i]
		for o := range numOutcomes {
			c.Requests[o.String()] += s.outcomes[o].Load()
		}
		for tier := chain.Hot; tier < chain.NumTiers; tier++ {
			n := s.hits[tier].Load()
			c.Hits[tier.String()] += n
			c.Requests[Hit.String()] += n
		}
		c.NullHits += s.nullHits.Load()
	}
	for _, n := range c.Requests {
		c.Total += n
	}
	for why, n := range t.bypasses {
		c.Bypasses[string(why)] = n.Load()
	}
	for r := range numResults {
		c.Calls[r.String()] = t.calls[r].Load()
	}
	return c
}
