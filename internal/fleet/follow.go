package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/tag"
)

const (
	heartbeat = 250 * time.Millisecond
	pageSize  = 1000 // records per read
)

// follow reads the log until ctx ends. It calls tried once it has caught up or failed to.
func (f *Fleet) follow(ctx context.Context, tried func()) {
	r := follower{Fleet: f, released: "0", caughtUp: tried}
	for {
		if err := r.beat(ctx); err == nil {
			continue
		}
		f.following.Store(false)
		r.strayed = true
		tried()
		if !pause(ctx) {
			return
		}
	}
}

// follower is the state of the one goroutine that reads the log.
type follower struct {
	*Fleet
	released string // id of the last announcement of a released lease
	strayed  bool   // it has been out of touch with the log
	caughtUp func()
}

// beat has Redis check its epoch, then reads until the next check is due.
func (f *follower) beat(ctx context.Context) error {
	start := time.Now()
	head, err := link.Upkeep(ctx, f.Link, upkeepTimeout, f.appender(nil))
	if err != nil {
		return err
	}
	f.latency.observe(time.Since(start))
	for due := time.Now().Add(heartbeat); err == nil && time.Now().Before(due); {
		behind := f.Position().Count < head.Count
		if !behind {
			f.following.Store(true)
			f.caughtUp()
		}
		start = time.Now()
		if err = f.read(ctx); err == nil && behind { // so it did not block
			f.latency.observe(time.Since(start))
		}
	}
	return err
}

// read waits up to a heartbeat for records and released leases, and applies them.
func (f *follower) read(ctx context.Context) error {
	log := f.key("log")
	args := &redis.XReadArgs{
		Streams: []string{log, f.key("released"), streamID(f.Position().Count), f.released},
		Count:   pageSize,
		Block:   heartbeat,
	}
	streams, err := link.Upkeep(ctx, f.Link, heartbeat+upkeepTimeout, func(ctx context.Context) ([]redis.XStream, error) {
		streams, err := f.Redis.XRead(ctx, args).Result()
		if errors.Is(err, redis.Nil) {
			return nil, nil
		}
		return streams, err
	})
	for _, stream := range streams {
		for _, x := range stream.Messages {
			if stream.Stream == log {
				f.apply(parseRecord(x))
				continue
			}
			name, _ := x.Values["l"].(string)
			f.watchers.wake(name)
			f.released = x.ID
		}
	}
	return err
}

// apply takes in one record. Marks change before memory does: otherwise a
// request could refill memory from Redis with what has just been invalidated.
func (f *follower) apply(r record) {
	at := f.Position()
	if r.stamp.Epoch != at.Epoch {
		at = f.enterEpoch(r.stamp.Epoch)
	}
	if r.stamp.Count != at.Count+1 { // the log was trimmed past us
		f.missed(r.stamp.Count - 1)
	}
	switch {
	case r.everything:
		f.missed(r.stamp.Count)
	case r.Topic != "":
		f.deliver(r)
	}
	f.marks.Set(r.Tags, r.stamp.Count)
	if r.sender != f.self && len(r.Tags) > 0 {
		f.Memory.Invalidate(r.Tags)
	}
	f.position.Store(&r.stamp)
}

func (f *follower) enterEpoch(epoch uint64) tag.Stamp {
	start := tag.Stamp{Epoch: epoch, Count: epoch - 1}
	f.released = "0" // the new server's clock, and so its ids, may be behind
	// These are held before the epoch's entries become valid here.
	if again := f.receipts.enter(epoch); len(again) > 0 {
		f.debts.hold(again)
		f.debts.owe(again)
	}
	switch before := f.position.Swap(&start); {
	case before.Epoch != 0:
		f.Logger.Warn("Redis restarted, failed over or lost data; entries in memory are stale until reloaded")
		f.Memory.MarkStale()
		f.tellLost()
	case f.strayed: // an epoch may have come and gone while memory filled
		f.Memory.MarkStale()
	}
	return start
}

// missed accounts for unknown messages up to count.
func (f *follower) missed(count uint64) {
	f.marks.SetAll(count)
	f.Memory.InvalidateAll()
	f.tellLost()
}
