package redisbloom

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/breakwater/breakwater/internal/core"
)

// leaseMillis is how long a rebuild, and its filter, outlive their instance.
const leaseMillis = "10000"

var errBusy = errors.New("another instance is rebuilding")

func (s *set) Rebuild(ctx context.Context) error {
	if s.config.Scan == nil {
		return s.named(errors.New("it has no Scan; the program that fills it must rebuild it"))
	}
	requests, done := s.requests, make(chan error, 1)
	for {
		select {
		case requests <- done:
			requests = nil
		case err := <-done:
			return s.named(err)
		case <-ctx.Done():
			return s.named(ctx.Err())
		case <-s.core.Context().Done():
			return core.ErrClosed
		}
	}
}

// due reports whether the filter's status or its schedule calls for a rebuild.
func (s *set) due() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	every := s.config.RebuildEvery
	old := s.status.complete && every > 0 && time.Since(time.UnixMicro(s.status.built)) >= every
	return s.config.Scan != nil && (s.status.incomplete || old)
}

// maintain runs this instance's rebuilds, one at a time.
func (s *set) maintain(ctx context.Context) {
	var backoff time.Duration
	var retryAt time.Time
	for {
		var done chan<- error
		select {
		case <-ctx.Done():
			return
		case done = <-s.requests:
		}
		if done == nil && (time.Now().Before(retryAt) || !s.due()) {
			continue
		}
		err := s.rebuild(ctx)
		for done != nil && errors.Is(err, errBusy) && sleep(ctx, checkEvery) {
			err = s.rebuild(ctx)
		}
		switch {
		case err == nil:
			backoff = 0
			s.rebuilds.Add(1)
			s.check()
		case errors.Is(err, errBusy) || ctx.Err() != nil:
			retryAt = time.Now().Add(checkEvery)
		default:
			backoff = min(max(2*backoff, time.Second), time.Minute)
			retryAt = time.Now().Add(backoff)
			s.logger.Error("the filter could not be rebuilt", "error", err)
			s.mu.Lock()
			s.failure = err.Error()
			s.mu.Unlock()
		}
		if done != nil {
			done <- err
		}
	}
}

// rebuild fills a filter beside the one in use, and swaps them. The new one gets
// every addition from before the scan begins, so none falls between the two.
func (s *set) rebuild(ctx context.Context) error {
	token := rand.Text()
	s.mu.Lock()
	s.token = token
	args := []string{token, leaseMillis, strconv.FormatInt(s.status.built, 10)}
	capacity := s.config.capacityFor(s.status.ids)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		s.token = ""
		s.mu.Unlock()
	}()

	if !s.config.Cuckoo {
		args = append(args, strconv.FormatFloat(s.config.FalsePositiveRate, 'f', -1, 64))
	}
	if begun, err := s.upkeep(beginScript, append(args, strconv.Itoa(capacity))...).Bool(); err != nil {
		return fmt.Errorf("reserving a RedisBloom filter: %w", err)
	} else if !begun {
		return errBusy
	}

	err := s.fill(ctx, token)
	ids := s.scanned.Swap(0)
	if err == nil {
		err = s.finish(swapScript, token, strconv.FormatInt(time.Now().UnixMicro(), 10), strconv.FormatUint(ids, 10)).Err()
	}
	if err != nil {
		s.finish(abortScript, token) // if this fails too, the lease expires
	}
	return err
}

func (s *set) fill(ctx context.Context, token string) (err error) {
	defer func() {
		if v := recover(); v != nil {
			core.LogPanic(s.logger, "Scan", v)
			err = fmt.Errorf("the scan panicked: %v", v)
		}
	}()
	s.scans.Add(1)
	args := []string{token}
	for id, err := range s.config.Scan(ctx) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return fmt.Errorf("the scan failed: %w", err)
		}
		s.scanned.Add(1)
		if args = append(args, id); len(args) > idsPerCall {
			if err := s.finish(fillScript, args...).Err(); err != nil {
				return err
			}
			args = args[:1]
		}
	}
	if ctx.Err() != nil || len(args) == 1 { // a scan may stop without a word when ctx ends
		return ctx.Err()
	}
	return s.finish(fillScript, args...).Err()
}
