package clientip

import (
	"sync/atomic"
	"testing"
)

func TestTopFindsFrequentClientsAmongAMillionRareOnes(t *testing.T) {
	var top Top
	const perSecond, seconds = 25_000, 40
	for i := range perSecond * seconds {
		now := int64(i * 1000 / perSecond)
		top.Add(ipv4|Key(1000+i), now)
		if i%50 == 0 {
			top.Add(1, now)
		}
		if i%250 == 0 {
			top.Add(2, now)
		}
	}
	got := top.List(3, seconds*1000-1)
	if got[0].Client != 1 || got[0].Rate < 450 || got[0].Rate > 500 || got[1].Client != 2 || got[1].Rate < 85 || got[1].Rate > 100 {
		t.Errorf("got %v, want 500 and 100 a second, and no more", got)
	}
	if got[2].Rate > 0.1 {
		t.Errorf("a client that came once has the rate %v", got[2].Rate)
	}
}

func TestTopForgetsClientsThatHaveStopped(t *testing.T) {
	var top Top
	for client := range Key(5000) {
		for range 100 {
			top.Add(client, 0)
		}
	}
	for range 3 {
		top.Add(Unknown, 60_000)
	}
	if got := top.List(10, 60_000); len(got) != 1 || got[0].Client != Unknown {
		t.Errorf("got %v", got)
	}
}

func TestTopCountsWithoutAllocating(t *testing.T) {
	var top Top
	var client Key
	if n := testing.AllocsPerRun(1000, func() { client++; top.Add(client, int64(client)*100) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkTopAdd(b *testing.B) {
	var top Top
	var workers atomic.Uint64
	b.RunParallel(func(pb *testing.PB) {
		for client := Key(workers.Add(1) << 32); pb.Next(); client++ {
			top.Add(client, 0)
		}
	})
}
