package main

import (
	"math"
	"slices"
	"time"
)

// step is the resolution of the chart, and of the time to 95% hits.
const step = 250 * time.Millisecond

// A report is one scenario's results, in the order of systems.
type report struct {
	scenario scenario
	results  []result
}

// A result is one system's figures in one scenario.
type result struct {
	system      string
	originPeak  int // calls in the busiest second
	originCalls int
	p99         float64 // milliseconds
	errorRate   float64
	stale       int
	overflow    int
	figures     []figure // the scenario's own

	originLoad, p99s []float64 // for each step: calls a second, and milliseconds
}

// A figure is NaN if there was nothing to measure.
type figure struct {
	name  string
	value float64
}

func summarize(system string, rec *recording) result {
	r := result{
		system:      system,
		originPeak:  peak(rec.origin.calls, time.Second),
		originCalls: len(rec.origin.calls),
		p99:         percentile(latencies(rec.samples, every), 99),
		errorRate:   share(rec.samples, sample.failed),
		stale:       count(rec.samples, func(s sample) bool { return s.stale }),
		overflow:    count(rec.samples, func(s sample) bool { return s.overflow }),
		figures:     rec.scenario.figures(rec),
	}
	for _, calls := range windows(rec.origin.calls, func(t time.Duration) time.Duration { return t }, step, rec.scenario.length) {
		r.originLoad = append(r.originLoad, float64(len(calls))/step.Seconds())
	}
	for _, samples := range rec.split(step) {
		r.p99s = append(r.p99s, percentile(latencies(samples, every), 99))
	}
	return r
}

// split groups the samples by their scheduled time.
func (rec *recording) split(window time.Duration) [][]sample {
	return windows(rec.samples, func(s sample) time.Duration { return s.at }, window, rec.scenario.length)
}

func (r result) figure(name string) float64 {
	for _, f := range r.figures {
		if f.name == name {
			return f.value
		}
	}
	return math.NaN()
}

func (r report) of(system string) result {
	return r.results[slices.IndexFunc(r.results, func(res result) bool { return res.system == system })]
}

func (r report) targets() []target { return r.scenario.targets(r.of(ourName), r) }

func every(sample) bool   { return true }
func isHit(s sample) bool { return s.hit }
