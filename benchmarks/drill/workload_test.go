package main

import (
	"slices"
	"testing"
	"time"
)

func named(t *testing.T, name string) scenario {
	t.Helper()
	found, err := chooseScenarios(name)
	if err != nil {
		t.Fatal(err)
	}
	return found[0]
}

func TestScheduleIsEvenAndRepeatable(t *testing.T) {
	sc := named(t, "penetration")
	requests := sc.schedule()
	if len(requests) != 40_000 {
		t.Fatalf("got %d requests, want 8 s of 5000", len(requests))
	}
	for i, r := range requests {
		if want := time.Duration(i) * 200 * time.Microsecond; r.at != want {
			t.Fatalf("request %d is at %v, want %v", i, r.at, want)
		}
	}
	if !slices.Equal(requests, sc.schedule()) {
		t.Error("a second system would get other requests")
	}
}

func TestIDsAreWhatTheirKindSaysAtEveryScale(t *testing.T) {
	for _, s := range []scale{minScale, 0.07, 1} {
		for _, sc := range scenarios {
			sc = s.apply(sc)
			asked, lastUnseen := map[int]bool{}, s.count(rows)-sc.products/timedShare
			for _, r := range sc.schedule() {
				ok := map[kind]bool{
					working: 1 <= r.id && r.id <= sc.products,
					unseen:  sc.products < r.id && r.id <= lastUnseen && !asked[r.id],
					missing: r.id > rows && !asked[r.id],
				}[r.kind]
				if !ok {
					t.Fatalf("%s at scale %v: bad request %+v", sc.name, s, r)
				}
				asked[r.id] = true
			}
		}
	}
}

func TestWorkloadsHaveTheirStatedMix(t *testing.T) {
	for name, want := range map[string][3]int{
		"avalanche":   {working: 4750, unseen: 250},
		"outage":      {working: 4750, unseen: 250},
		"penetration": {working: 2500, missing: 2500},
	} {
		var got [3]int
		for _, r := range named(t, name).schedule()[:fullRate] {
			got[r.kind]++
		}
		if got != want {
			t.Errorf("%s: the first second has %v requests by kind, want %v", name, got, want)
		}
	}
}
