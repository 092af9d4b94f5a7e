package main

import (
	"math/rand/v2"
	"time"
)

// A request is one step of the schedule.
type request struct {
	at   time.Duration // from the start of the load
	id   int
	kind kind
}

// kind is what an id stands for.
type kind uint8

const (
	working kind = iota // a product of the working set
	unseen              // a product that is asked for only once
	missing             // no product
)

// firstMissing is above every row's id.
const firstMissing = 1_000_000

// A workload returns the function that picks each request's id in turn.
type workload func(products int, random *rand.Rand) func(i int) (int, kind)

// steadyTraffic makes every twentieth request a miss. The rest follow a Zipf
// curve whose offset is such that a plain cache, emptied at the full rate,
// manages about 30% hits in the next second.
func steadyTraffic(products int, random *rand.Rand) func(int) (int, kind) {
	const missEvery, exponent, offset = 20, 1.01, 20
	zipf := rand.NewZipf(random, exponent, offset, uint64(products-1))
	return func(i int) (int, kind) {
		if i%missEvery == missEvery-1 {
			return products + 1 + i/missEvery, unseen
		}
		return 1 + int(zipf.Uint64()), working
	}
}

func evenTraffic(products int, random *rand.Rand) func(int) (int, kind) {
	return func(int) (int, kind) { return 1 + random.IntN(products), working }
}

func scannedTraffic(products int, random *rand.Rand) func(int) (int, kind) {
	return func(i int) (int, kind) {
		if i%2 == 1 {
			return firstMissing + i/2, missing
		}
		return 1 + random.IntN(products), working
	}
}

func unseenTraffic(products int, _ *rand.Rand) func(int) (int, kind) {
	return func(i int) (int, kind) { return products + 1 + i, unseen }
}

// mixedTraffic is half missing ids. Of the rest, half is for product 1, and one in 25 a miss.
func mixedTraffic(products int, random *rand.Rand) func(int) (int, kind) {
	const missEvery = 50
	return func(i int) (int, kind) {
		switch {
		case i%2 == 1:
			return firstMissing + i/2, missing
		case i%missEvery == 0:
			return products + 1 + i/missEvery, unseen
		case i%4 == 0:
			return 1, working
		}
		return 1 + random.IntN(products), working
	}
}

// schedule returns the scenario's requests, evenly spaced. Every call gives the same ones.
func (sc scenario) schedule() []request {
	pick := sc.workload(sc.products, rand.New(rand.NewPCG(1, 2)))
	rate := time.Duration(sc.rate)
	requests := make([]request, sc.length*rate/time.Second)
	for i := range requests {
		r := &requests[i]
		r.at = time.Duration(i) * time.Second / rate
		r.id, r.kind = pick(i)
	}
	return requests
}
