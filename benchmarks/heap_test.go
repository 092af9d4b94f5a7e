package benchmarks

import (
	"net/http"
	"runtime"
	"testing"

	"github.com/breakwater/breakwater/middleware"
)

// BenchmarkHeap loads a million entries (50,000 with -short) and then times a
// full garbage collection. Row gin has the memory to hold them all; gin-64MiB
// has the default, and evicts.
func BenchmarkHeap(b *testing.B) {
	entries := 1_000_000
	if testing.Short() {
		entries = 50_000
	}
	guarded := func(b *testing.B, memory int) (held int64) {
		var guard *middleware.Guard
		heap := weigh(b, entries, func(b *testing.B, o *origin) http.Handler {
			guard = newGuard(b, middleware.Config{Memory: memory})
			return guardedGin(b, o, guard)
		})
		held = guard.Stats().Memory.Entries
		b.ReportMetric(float64(held), "entries")
		b.ReportMetric(heap/float64(memory), "heap/configured")
		return held
	}
	b.Run("gin", func(b *testing.B) {
		if held := guarded(b, memoryFor(entries)); held != int64(entries) {
			b.Fatalf("memory holds %d of %d entries", held, entries)
		}
	})
	b.Run("gin-64MiB", func(b *testing.B) { guarded(b, 64*mib) })
	b.Run("gin-cache", func(b *testing.B) { weigh(b, entries, withGinCache) })
}

// weigh fills a system, times collections, and returns the bytes that it keeps alive.
func weigh(b *testing.B, entries int, build func(*testing.B, *origin) http.Handler) float64 {
	before := liveHeap()
	o, c := newOrigin(kib), newClient()
	h := build(b, o)
	for id := range entries {
		c.mustGet(b, h, productPath(id+1), o)
	}
	heap := liveHeap() - before
	for b.Loop() {
		runtime.GC()
	}
	o.expectBody(b, h, productPath(entries))
	o.expectCalls(b, entries)
	b.ReportMetric(heap/mib, "heap-MiB")
	return heap
}

func liveHeap() float64 {
	// What a sync.Pool holds, such as an earlier benchmark's router, outlives one collection.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
