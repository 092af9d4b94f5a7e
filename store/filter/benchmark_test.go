package filter_test

import (
	"flag"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

var sizes = flag.String("filter.ids", "1000000,10000000", "sizes for BenchmarkFilter; try 100000000")

// The targets, at the default rate of 0.1%.
const (
	maxMiBPer10M = 18
	maxRate      = 0.0012
)

// BenchmarkFilter fills a filter to capacity, and reports its heap, its measured
// false-positive rate, the time to fill it, and lookups spread over all of it.
func BenchmarkFilter(b *testing.B) {
	for size := range strings.SplitSeq(*sizes, ",") {
		n, err := strconv.Atoi(size)
		if err != nil {
			b.Fatalf("-filter.ids: %v", err)
		}
		b.Run("ids="+size, func(b *testing.B) { benchmarkSize(b, n) })
	}
}

func benchmarkSize(b *testing.B, n int) {
	before, began := heapMiB(), time.Now()
	f := load(b, n)
	fill := time.Since(began)
	mib := heapMiB() - before

	const trials = 2_000_000
	rate := float64(passing(f, n, n+trials)) / trials
	// A filter's fixed tables would dominate below the size that the target names.
	if limit := maxMiBPer10M * max(1, float64(n)/1e7); mib > limit || rate > maxRate {
		b.Fatalf("%.2f MiB at %.4f%%, want at most %g MiB at %g%%", mib, 100*rate, limit, 100*maxRate)
	}
	if got := passing(f, 0, n); got != n {
		b.Fatalf("%d ids are hidden", n-got)
	}

	for _, c := range []struct {
		name string
		from int
	}{{"present", 0}, {"missing", n}} {
		ids := make([]string, 1<<20)
		for i := range ids {
			ids[i] = strconv.Itoa(c.from + i%n)
		}
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				f.MayContain(ids[i&(len(ids)-1)])
			}
			b.ReportMetric(mib, "MiB")
			b.ReportMetric(100*rate, "%false-positive")
			b.ReportMetric(float64(fill.Nanoseconds())/float64(n), "fill-ns/id")
		})
	}
}

// BenchmarkFilterHotID looks up one id, whose bits stay in the processor's cache.
func BenchmarkFilterHotID(b *testing.B) {
	f := load(b, 100_000)
	b.ReportAllocs()
	for b.Loop() {
		if !f.MayContain("4242") {
			b.Fatal("the id is hidden")
		}
	}
}

func heapMiB() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / (1 << 20)
}
