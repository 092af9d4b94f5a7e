package main

import (
	"bytes"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"
)

// coldRecording has ten requests a step: refused, then timed out, limited, and then hits.
func coldRecording(t *testing.T) *recording {
	rec := &recording{scenario: named(t, "cold"), origin: originLog{calls: ms(0, 10, 1500), peakRunning: 33}}
	rec.scenario.rate, rec.scenario.length = 40, 2*time.Second
	for i, r := range rec.scenario.schedule() {
		s := sample{request: r, reply: reply{status: http.StatusOK, hit: true, product: r.id}, latency: time.Millisecond}
		switch i / 10 {
		case 0:
			s.reply, s.latency = reply{status: http.StatusServiceUnavailable}, 3*time.Millisecond
		case 1:
			s.reply, s.latency = reply{}, requestTimeout
		case 2:
			s.reply = reply{status: http.StatusTooManyRequests}
		}
		rec.samples = append(rec.samples, s)
	}
	return rec
}

func TestJSONHoldsTheFiguresOfARecording(t *testing.T) {
	rec := coldRecording(t)
	var out bytes.Buffer
	if err := writeJSON(&out, []report{{rec.scenario, []result{summarize(ourName, rec)}}}); err != nil {
		t.Fatal(err)
	}
	const wanted = `[{"scenario": "cold", "system": "breakwater", "origin_peak_qps": 2, "origin_calls": 3,
		"p99_ms": 2000, "error_rate": 0.375, "stale_answers": 0, "figures": {"origin_peak_concurrency": 33,
		"refusals": 10, "refusal_p99_ms": 3, "other_errors": 20, "seconds_to_95_percent_hits": 1}}]`
	var got, want any // compares the names too
	if json.Unmarshal(out.Bytes(), &got) != nil || json.Unmarshal([]byte(wanted), &want) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s", &out)
	}
}

func TestTargetsAreMetOnlyByMeasuredFigures(t *testing.T) {
	rec := coldRecording(t)
	verdicts := func() string {
		var all []string
		peer := result{system: ginCacheName, errorRate: 0.3}
		for _, target := range (report{rec.scenario, []result{summarize(ourName, rec), peer}}).targets() {
			all = append(all, verdict(target))
		}
		return strings.Join(all, ", ")
	}
	if got, want := verdicts(), "MISSED, met, MISSED, MISSED"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	rec.samples, rec.origin.peakRunning = rec.samples[30:], poolSize
	if got, want := verdicts(), "met, not measured, met, met"; got != want {
		t.Errorf("without refusals: got %q, want %q", got, want)
	}
}

func TestAWrongProductSpoilsTheRecording(t *testing.T) {
	rec := coldRecording(t)
	if err := rec.check(); err != nil {
		t.Fatal(err)
	}
	rec.samples[50].product++
	if rec.check() == nil {
		t.Error("another product's body passed")
	}
}
