package main

import (
	"math"
	"reflect"
	"testing"
	"time"
)

func ms(values ...time.Duration) []time.Duration {
	for i := range values {
		values[i] *= time.Millisecond
	}
	return values
}

func TestPercentileIsTheNearestRank(t *testing.T) {
	for _, tc := range []struct{ n, percent, want int }{
		{1, 99, 1}, {100, 99, 99}, {101, 99, 100}, {200, 99, 198}, {4, 50, 2}, {10, 100, 10},
	} {
		var descending []time.Duration
		for v := tc.n; v > 0; v-- {
			descending = append(descending, time.Duration(v))
		}
		if got := percentile(ms(descending...), tc.percent); got != float64(tc.want) {
			t.Errorf("p%d of 1 to %d = %v, want %d", tc.percent, tc.n, got, tc.want)
		}
	}
	if got := percentile(nil, 99); !math.IsNaN(got) {
		t.Errorf("p99 of nothing = %v, want NaN", got)
	}
}

func TestPeakFindsABurstAcrossWholeSeconds(t *testing.T) {
	for want, times := range [][]time.Duration{
		0: nil,
		1: ms(0, 1000, 2000),
		2: ms(0, 999, 2000),
		3: ms(5, 5, 5),
		4: ms(0, 900, 950, 1050, 1100, 2500),
	} {
		if got := peak(times, time.Second); got != want {
			t.Errorf("peak(%v) = %d, want %d", times, got, want)
		}
	}
}

func TestBurstsAreMeasuredFromTheirFirstTime(t *testing.T) {
	for want, times := range [][]time.Duration{
		0: nil,
		1: ms(700, 710, 949),
		2: ms(0, 200, 400),
		3: ms(0, 1, 250, 1000, 1020),
	} {
		if got := bursts(times, 250*time.Millisecond); got != want {
			t.Errorf("bursts(%v) = %d, want %d", times, got, want)
		}
	}
}

func TestWindowsKeepEmptyOnesAndDropAPartialOne(t *testing.T) {
	got := windows(ms(0, 999, 2000, 3100), func(t time.Duration) time.Duration { return t }, time.Second, 3500*time.Millisecond)
	if want := [][]time.Duration{ms(0, 999), {}, ms(2000)}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
