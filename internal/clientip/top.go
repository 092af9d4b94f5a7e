package clientip

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"sync"
)

const (
	topSets = 64
	topWays = 8
	// A count loses a tenth each second, so it settles at ten seconds' worth.
	topDecay = 0.9
)

// topSeed keeps clients from choosing whom they share a set with.
var topSeed = maphash.MakeSeed()

// Top finds the clients that are counted most often, in a fixed 10 KiB. A
// newcomer to a full set must first wear down its weakest member, so that many
// rare clients cannot displace a frequent one, and no client is charged for
// another's requests. The zero Top is ready for use.
type Top struct {
	sets [topSets]topSet
}

type topSet struct {
	mu      sync.Mutex // guards the rest
	second  int64      // of the last decay, in Unix time
	clients [topWays]Key
	counts  [topWays]float64
}

// ClientRate is how often a client was counted: per second, averaged over the
// last ten seconds or so.
type ClientRate struct {
	Client Key
	Rate   float64
}

// Add counts a client once, at a time in Unix milliseconds.
func (t *Top) Add(client Key, now int64) {
	s := &t.sets[maphash.Comparable(topSeed, client)%topSets]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.decay(now)
	if i := slices.Index(s.clients[:], client); i >= 0 {
		s.counts[i]++
		return
	}
	weakest := slices.Index(s.counts[:], slices.Min(s.counts[:]))
	if s.counts[weakest]--; s.counts[weakest] <= 0 {
		s.clients[weakest], s.counts[weakest] = client, 1
	}
}

// List returns up to n clients, the most frequent first.
func (t *Top) List(n int, now int64) []ClientRate {
	var all []ClientRate
	for i := range t.sets {
		s := &t.sets[i]
		s.mu.Lock()
		s.decay(now)
		for way, count := range s.counts {
			if count >= 1 {
				all = append(all, ClientRate{s.clients[way], count * (1 - topDecay)})
			}
		}
		s.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b ClientRate) int { return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Client, b.Client)) })
	return all[:min(n, len(all))]
}

// decay ignores a time that lags: requests read the clock when they begin.
func (s *topSet) decay(now int64) {
	if passed := now/1000 - s.second; passed > 0 {
		kept := math.Pow(topDecay, float64(passed))
		for i := range s.counts {
			s.counts[i] *= kept
		}
		s.second += passed
	}
}
