package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	requestTimeout = 2 * time.Second // from the scheduled time
	setUpTimeout   = 20 * time.Second
	maxInFlight    = 8000 // each takes two file descriptors, the client's and the server's
	warmers        = poolSize / 2
)

// A sample is a request and how it went. One without a response has the timeout as its latency.
type sample struct {
	request
	reply
	latency  time.Duration // from the scheduled time
	overflow bool          // never sent, because too many were in flight
	waited   bool          // for a load, its own or another's
}

func (s sample) failed() bool {
	return s.status == 0 || s.status == http.StatusTooManyRequests || s.status >= 500
}

// right reports whether the response is the product asked for, or a 404 for a missing one.
func (s sample) right() bool {
	if s.kind == missing {
		return s.status == http.StatusNotFound
	}
	return s.status == http.StatusOK && s.product == s.id
}

// generator sends requests to a system's instances in turn.
type generator struct {
	maxInFlight int64

	mu    sync.Mutex // guards pools, which may grow during the load
	pools []*pool

	inFlight, answered, failed atomic.Int64
}

func (g *generator) add(p *pool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pools = append(g.pools, p)
}

// pool spreads requests so that no kind of them keeps to some of the instances.
func (g *generator) pool(request int) *pool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.pools[(request+request/len(g.pools))%len(g.pools)]
}

// offer sends each request at its time, whether or not earlier ones have had a response.
func (g *generator) offer(ctx context.Context, start time.Time, requests []request) []sample {
	samples := make([]sample, len(requests))
	var sending sync.WaitGroup
	defer sending.Wait()
	for i, r := range requests {
		if ctx.Err() != nil {
			break
		}
		s, due := &samples[i], start.Add(r.at)
		s.request, s.latency = r, requestTimeout
		time.Sleep(time.Until(due))
		if s.overflow = g.inFlight.Load() >= g.maxInFlight; s.overflow {
			g.failed.Add(1)
			continue
		}
		g.inFlight.Add(1)
		sending.Go(func() { g.send(g.pool(i), s, due) })
	}
	return samples
}

func (g *generator) send(p *pool, s *sample, due time.Time) {
	defer g.inFlight.Add(-1)
	sent := time.Now()
	if r, err := p.get(s.id, due.Add(requestTimeout)); err == nil {
		s.reply, s.latency = r, time.Since(due)
	}
	// Waiting for another instance's load ends in a hit, but on data newer than the request.
	s.waited = !s.hit || time.UnixMicro(s.loaded).Sub(sent) > queryDelay/2
	if s.failed() {
		g.failed.Add(1)
	} else {
		g.answered.Add(1)
	}
}

// warm asks every instance for products first to last, as fast as it responds.
func (g *generator) warm(ctx context.Context, first, last int) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var workers sync.WaitGroup
	for worker := range warmers {
		workers.Go(func() {
			for id := first + worker; id <= last && ctx.Err() == nil; id += warmers {
				if err := g.warmOne(id); err != nil {
					stop(fmt.Errorf("warming product %d: %w", id, err))
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (g *generator) warmOne(id int) error {
	for _, p := range g.pools {
		r, err := p.get(id, time.Now().Add(setUpTimeout))
		switch {
		case err != nil:
			return err
		case r.status != http.StatusOK:
			return fmt.Errorf("status %d", r.status)
		case r.product != id:
			return errors.New("another product came back")
		}
	}
	return nil
}
