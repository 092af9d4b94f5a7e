package main

import (
	"math"
	"slices"
	"time"
)

// percentile returns the least of the values that percent of them do not
// exceed, in milliseconds, or NaN if there are none. It sorts values.
func percentile(values []time.Duration, percent int) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	slices.Sort(values)
	rank := (len(values)*percent + 99) / 100
	return milliseconds(values[rank-1])
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// peak returns the most of the ordered times that fall in one window, wherever it is put.
func peak(times []time.Duration, window time.Duration) (most int) {
	first := 0
	for last, t := range times {
		for t-times[first] >= window {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

// bursts counts groups of the ordered times, each lasting for span from its first.
func bursts(times []time.Duration, span time.Duration) (n int) {
	var began time.Duration
	for _, t := range times {
		if n == 0 || t-began >= span {
			n, began = n+1, t
		}
	}
	return n
}

// windows splits ordered items into the whole windows that fit in length.
func windows[T any](items []T, at func(T) time.Duration, window, length time.Duration) [][]T {
	split := make([][]T, length/window)
	for i := range split {
		n := 0
		for n < len(items) && at(items[n]) < time.Duration(i+1)*window {
			n++
		}
		split[i], items = items[:n], items[n:]
	}
	return split
}

func count(samples []sample, which func(sample) bool) (n int) {
	for _, s := range samples {
		if which(s) {
			n++
		}
	}
	return n
}

// share returns the fraction of the samples that which picks, or NaN if there are none.
func share(samples []sample, which func(sample) bool) float64 {
	return float64(count(samples, which)) / float64(len(samples))
}

func latencies(samples []sample, which func(sample) bool) (values []time.Duration) {
	for _, s := range samples {
		if which(s) {
			values = append(values, s.latency)
		}
	}
	return values
}
