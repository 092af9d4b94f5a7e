package middleware

import (
	"strconv"
	"sync/atomic"
)

// numerals caches numbers as header values, so that a hit can send its Age
// without allocating. A number pushes out whichever shares its slot.
type numerals [4096]atomic.Pointer[numeral]

type numeral struct {
	n     int64
	value [1]string
}

func (t *numerals) of(n int64) []string {
	slot := &t[uint64(n)%uint64(len(t))]
	cached := slot.Load()
	if cached == nil || cached.n != n {
		cached = &numeral{n, [1]string{strconv.FormatInt(n, 10)}}
		slot.Store(cached)
	}
	return cached.value[:]
}
