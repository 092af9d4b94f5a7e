package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"
)

// One product for every timedShare in the working set is warmed to learn the pace.
const timedShare = 20

// errLate means that the warm-up outlasted the time allowed for it.
var errLate = errors.New("the warm-up ran past the start of the load: the machine is too busy")

// A trial is one scenario on one system, with a Redis and instances of its own.
type trial struct {
	scenario scenario
	system   system
	db       *database
	postgres *postgres // nil unless a scenario needs it
	dir      string
	progress io.Writer
}

// A recording is everything that was observed in a trial.
type recording struct {
	scenario scenario
	samples  []sample // in the order of the schedule
	origin   originLog
}

func (t trial) run(ctx context.Context) (rec *recording, err error) {
	for _, margin := range []float64{1.3, 3, 8} {
		if rec, err = t.attempt(ctx, margin); !errors.Is(err, errLate) {
			break
		}
		t.say("%v", err)
	}
	return rec, err
}

func (t trial) attempt(ctx context.Context, margin float64) (*recording, error) {
	t.say("setting up")
	s := &stage{trial: t, generator: generator{maxInFlight: maxInFlight}}
	defer s.close()
	if err := s.setUp(ctx); err != nil {
		return nil, err
	}
	o, g := &s.origin, &s.generator

	requests := t.scenario.schedule()
	runtime.GC() // the last trial's garbage is not this system's to collect
	start, err := t.prepare(ctx, o, g, margin)
	if err != nil {
		return nil, err
	}
	o.begin(start)
	done := make(chan []sample, 1)
	go func() { done <- g.offer(ctx, start, requests) }()
	samples, err := t.supervise(ctx, start, s, done)
	rec := &recording{scenario: t.scenario, samples: samples, origin: o.seen()}
	return rec, errors.Join(err, rec.check())
}

// prepare warms the system as the scenario asks, and returns when the load is to start.
func (t trial) prepare(ctx context.Context, o *origin, g *generator, margin float64) (start time.Time, err error) {
	switch {
	case t.scenario.expiry > 0:
		return t.warmToExpireTogether(ctx, o, g, margin)
	case !t.scenario.cold:
		err = g.warm(ctx, 1, t.scenario.products)
	}
	if t.scenario.postgres != nil { // a Redis that has just started grants no share of a cap yet
		time.Sleep(time.Second)
	}
	return time.Now(), err
}

// warmToExpireTogether must name the instant of expiry before it stores the
// first entry. It times the warming of a few products that the load never asks
// for, and allows the working set that pace times the margin.
func (t trial) warmToExpireTogether(ctx context.Context, o *origin, g *generator, margin float64) (time.Time, error) {
	began := time.Now()
	if err := g.warm(ctx, t.db.rows-t.scenario.products/timedShare+1, t.db.rows); err != nil {
		return time.Time{}, err
	}
	allowance := time.Duration(float64(time.Since(began)*timedShare) * margin)
	// The Expires header has whole seconds.
	expiry := time.Now().Add(allowance + t.scenario.expiry + time.Second).Truncate(time.Second)
	o.expireAt(expiry)
	if err := g.warm(ctx, 1, t.scenario.products); err != nil {
		return time.Time{}, err
	}
	wait := time.Until(expiry) - t.scenario.expiry
	if wait < 0 {
		return time.Time{}, errLate
	}
	select {
	case start := <-time.After(wait):
		return start, nil
	case <-ctx.Done():
		return time.Time{}, ctx.Err()
	}
}

// supervise injects the faults and shows progress until the load is done.
func (t trial) supervise(ctx context.Context, start time.Time, s *stage, done <-chan []sample) (_ []sample, err error) {
	ticks, faults, g := time.Tick(time.Second), t.scenario.faults, &s.generator
	for {
		var due <-chan time.Time
		if len(faults) > 0 {
			due = time.After(time.Until(start.Add(faults[0].at)))
		}
		select {
		case <-due:
			t.say("%s", faults[0].name)
			err = errors.Join(err, faults[0].do(ctx, s))
			faults = faults[1:]
		case <-ticks:
			t.say("%2.0f s: %d answered, %d failed, %d in flight",
				time.Since(start).Seconds(), g.answered.Load(), g.failed.Load(), g.inFlight.Load())
		case <-ctx.Done():
			return <-done, err
		case samples := <-done:
			return samples, err
		}
	}
}

func (t trial) say(format string, args ...any) {
	fmt.Fprintf(t.progress, "%-11s  %-11s  %s\n", t.scenario.name, t.system.name, fmt.Sprintf(format, args...))
}

// check refuses a recording whose figures would mean nothing.
func (rec *recording) check() error {
	for _, s := range rec.samples {
		if !s.failed() && !s.right() {
			return fmt.Errorf("a request for product %d got status %d and product %d", s.id, s.status, s.product)
		}
	}
	if count(rec.samples, sample.right) == 0 {
		return errors.New("no request was answered")
	}
	return nil
}
