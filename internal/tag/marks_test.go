package tag_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/breakwater/breakwater/internal/tag"
)

func numbered(n int) []tag.Tag {
	tags := make([]tag.Tag, n)
	for i := range tags {
		tags[i] = tag.Named(strconv.Itoa(i))
	}
	return tags
}

func TestLatestIsTheHighestMarkOfTheTagsAsked(t *testing.T) {
	marks, tags := tag.NewMarks(0), numbered(3)
	check := func(tags []tag.Tag, want uint64) {
		t.Helper()
		if got := marks.Latest(tags); got != want {
			t.Errorf("Latest = %d; want %d", got, want)
		}
	}
	marks.Set(tags[:2], 5)
	marks.Set(tags[1:2], 9)
	marks.Set(tags[:1], 2) // out of order
	check(tags[:1], 5)
	check(tags, 9)
	check(tags[2:], 0)
	check(nil, 0)

	marks.SetAll(7)
	marks.SetAll(3)
	check(tags[:1], 7)
	check(tags, 9)
	check(nil, 7)
}

func TestMarksNeverUnderstate(t *testing.T) {
	tags := append(numbered(40), 0, math.MaxUint64) // zero is also what an empty slot holds
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		marks := tag.NewMarks(random.IntN(600)) // few buckets, so that they overflow
		model := map[tag.Tag]uint64{}
		var all, highest uint64

		for step := range uint64(200) {
			count := step + random.Uint64N(50) // rising, but not in order
			highest = max(highest, count)
			if random.IntN(100) == 0 {
				marks.SetAll(count)
				all = max(all, count)
			} else {
				some := []tag.Tag{tags[random.IntN(len(tags))], tags[random.IntN(len(tags))]}
				marks.Set(some, count)
				for _, one := range some {
					model[one] = max(model[one], count)
				}
			}
			for _, one := range tags {
				if got, least := marks.Latest([]tag.Tag{one}), max(all, model[one]); got < least || got > highest {
					t.Fatalf("seed %d, step %d: Latest(%#x) = %d; want %d to %d", seed, step, one, got, least, highest)
				}
			}
		}
	}
}

func TestReaderRacingEvictionsNeverSeesTooLowAMark(t *testing.T) {
	marks, tags := tag.NewMarks(0), numbered(9) // a bucket holds seven
	model := make([]atomic.Uint64, len(tags))

	var done atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		defer done.Store(true)
		for count := range 50_000 {
			i := count % len(tags)
			marks.Set(tags[i:i+1], uint64(count))
			model[i].Store(uint64(count))
		}
	})
	for last := false; !last; {
		last = done.Load()
		for i := range tags {
			least := model[i].Load()
			if got := marks.Latest(tags[i : i+1]); got < least {
				t.Fatalf("Latest = %d after a Set at %d had returned", got, least)
			}
		}
	}
}

func TestMarksAreExactWhileThereIsRoom(t *testing.T) {
	marks, tags := tag.NewMarks(1<<20), numbered(4000)
	for i := range 2000 {
		marks.Set(tags[i:i+1], uint64(i+1))
	}
	for i := range tags {
		want := uint64(i + 1)
		if i >= 2000 {
			want = 0
		}
		if got := marks.Latest(tags[i : i+1]); got != want {
			t.Fatalf("Latest of tag %d = %d; want %d", i, got, want)
		}
	}
}

func TestFullBucketForgetsItsOldestTag(t *testing.T) {
	marks, tags := tag.NewMarks(0), numbered(9)
	for i := range 8 {
		marks.Set(tags[i:i+1], uint64(i+1))
	}
	if got := marks.Latest(tags[8:]); got != 1 {
		t.Errorf("an untouched tag is at %d; want 1, the oldest mark", got)
	}
}
