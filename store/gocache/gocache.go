package gocache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/breakwater/breakwater/store"
)

// Deleter is what gocache's stores, caches and chains have in common, whatever
// the type of their values. [New] finds their Get and Set.
type Deleter interface {
	Delete(ctx context.Context, key any) error
}

// Cache is a gocache store, or a cache or chain of any. O is gocache's option type.
type Cache[O any] interface {
	Get(ctx context.Context, key any) (any, error)
	Set(ctx context.Context, key, value any, options ...O) error
	Deleter
}

// typedCache is a cache or chain of T.
type typedCache[O, T any] interface {
	Get(ctx context.Context, key any) (T, error)
	Set(ctx context.Context, key any, value T, options ...O) error
	Deleter
}

// errNotFound matches gocache's miss, whose Is method compares messages.
var errNotFound = errors.New("value not found in store")

// bigcacheMiss is the text of bigcache's own miss, which gocache passes on as it is.
const bigcacheMiss = "Entry not found"

// New returns a tier that keeps its values in cache: a gocache store, or a cache
// or chain of []byte, string or any. Pass gocache's store.WithExpiration as
// expiration. New panics if either is nil, or if cache is anything else.
//
// Lifetimes are rounded up to whole seconds, plus one, so that no store drops
// an entry early.
func New[O any](cache Deleter, expiration func(time.Duration) O) store.Tier {
	if cache == nil || expiration == nil {
		panic("gocache: New needs a cache and gocache's store.WithExpiration")
	}
	switch cache := cache.(type) {
	case Cache[O]:
		return tier[O, any]{cache, expiration, func(value []byte) any { return value }}
	case typedCache[O, []byte]:
		return tier[O, []byte]{cache, expiration, func(value []byte) []byte { return value }}
	case typedCache[O, string]:
		return tier[O, string]{cache, expiration, func(value []byte) string { return string(value) }}
	}
	panic(fmt.Sprintf("gocache: New cannot use a %T with a %T: pass a store, or a cache or chain of "+
		"[]byte, string or any, and store.WithExpiration of the same gocache", cache, expiration))
}

type tier[O, T any] struct {
	cache      typedCache[O, T]
	expiration func(time.Duration) O
	encode     func([]byte) T
}

func (t tier[O, T]) Get(ctx context.Context, key string) ([]byte, error) {
	found, err := t.cache.Get(ctx, key)
	if errors.Is(err, errNotFound) || err != nil && err.Error() == bigcacheMiss {
		return nil, store.ErrMiss
	}
	if err != nil {
		return nil, fmt.Errorf("gocache: get: %w", err)
	}
	var value []byte
	switch found := any(found).(type) {
	case []byte:
		value = found
	case string:
		value = []byte(found)
	case nil:
	default:
		return nil, fmt.Errorf("gocache: the cache returned a %T; use one that gives values back as []byte or string", found)
	}
	if len(value) == 0 { // what a typed cache returns when its store gave another type
		return nil, store.ErrMiss
	}
	return value, nil
}

func (t tier[O, T]) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	encoded, expiration := t.encode(value), t.expiration(roundUp(ttl))
	err := t.cache.Set(ctx, key, encoded, expiration)
	if err == nil {
		return nil
	}
	// freecache keeps the old value when it refuses a large one, and in a chain
	// that hides the copy that a later store took. Delete removes both, so the
	// value is set again. Readers check what they get: a failure costs only a miss.
	if kept, err := t.Get(ctx, key); err == nil && !bytes.Equal(kept, value) {
		_ = t.cache.Delete(ctx, key)
		_ = t.cache.Set(ctx, key, encoded, expiration)
	}
	return fmt.Errorf("gocache: set: %w", err)
}

// roundUp allows for gocache's freecache store, which cuts a lifetime to whole
// seconds, takes zero to mean for ever, and counts the current second as spent.
func roundUp(ttl time.Duration) time.Duration {
	rounded := (max(ttl, 1) - 1).Truncate(time.Second) + 2*time.Second
	return max(rounded, ttl) // rounded overflows for the longest durations
}
