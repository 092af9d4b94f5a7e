package benchmarks

import (
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/breakwater/breakwater/middleware"
)

// memoryFor returns a Config.Memory that holds n entries of 1 KiB with room to spare.
func memoryFor(n int) int { return max(n*2560, 256*mib) }

// BenchmarkKeys serves 100,000 keys, far more than are kept decoded. Every
// system gets the same keys in the same order.
func BenchmarkKeys(b *testing.B) {
	paths := productPaths(products)
	random := rand.New(rand.NewPCG(1, 2))
	roomy := func(b *testing.B, o *origin) http.Handler {
		return guardedGin(b, o, newGuard(b, middleware.Config{Memory: memoryFor(products)}))
	}
	for _, spread := range []struct {
		name string
		draw func() uint64
	}{
		{"zipf", rand.NewZipf(random, 1.01, 1, products-1).Uint64},
		{"uniform", func() uint64 { return random.Uint64N(products) }},
	} {
		// Popularity is unrelated to the order of loading, and so to the place in memory.
		ranked := random.Perm(products)
		order := make([]string, 1<<20)
		for i := range order {
			order[i] = paths[ranked[spread.draw()]]
		}
		for _, s := range []system{{"gin", roomy}, {"gin-cache", withGinCache}, {"sturdyc", withSturdyc}} {
			b.Run(spread.name+"/"+s.name, func(b *testing.B) {
				o, c := newOrigin(kib), newClient()
				h := s.build(b, o)
				warm(b, h, o, paths...)
				warm(b, h, o, order[len(order)-2*products:]...)
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					c.mustGet(b, h, order[i%len(order)], o)
				}
				o.expectBody(b, h, order[0])
				o.expectCalls(b, 0)
			})
		}
	}
}
