package gocache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/breakwater/breakwater/store"
)

// Cache is the part of gocache's API that a tier needs, and O is its option
// type. A gocache store has these methods, and so has a cache or chain of any.
type Cache[O any] interface {
	Get(ctx context.Context, key any) (any, error)
	Set(ctx context.Context, key, value any, options ...O) error
	Delete(ctx context.Context, key any) error
}

// errNotFound matches gocache's miss, whose Is method compares messages.
var errNotFound = errors.New("value not found in store")

// New returns a tier that keeps its values in cache, which must give them back
// as []byte or string. Pass gocache's store.WithExpiration as expiration. New
// panics if either is nil.
//
// Lifetimes are rounded up to whole seconds, plus one, so that no store drops
// an entry early.
func New[O any](cache Cache[O], expiration func(time.Duration) O) store.Tier {
	if cache == nil || expiration == nil {
		panic("gocache: New needs a cache and gocache's store.WithExpiration")
	}
	return tier[O]{cache, expiration}
}

type tier[O any] struct {
	cache      Cache[O]
	expiration func(time.Duration) O
}

func (t tier[O]) Get(ctx context.Context, key string) ([]byte, error) {
	value, err := t.cache.Get(ctx, key)
	if errors.Is(err, errNotFound) {
		return nil, store.ErrMiss
	}
	if err != nil {
		return nil, fmt.Errorf("gocache: get: %w", err)
	}
	switch value := value.(type) {
	case []byte:
		return value, nil
	case string:
		return []byte(value), nil
	case nil:
		return nil, store.ErrMiss
	default:
		return nil, fmt.Errorf("gocache: the cache returned a %T; use one that gives values back as []byte or string", value)
	}
}

func (t tier[O]) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if err := t.cache.Set(ctx, key, value, t.expiration(roundUp(ttl))); err != nil {
		// freecache keeps the old value when it refuses a large one. Readers
		// check what they get, so a delete that fails only wastes room.
		_ = t.cache.Delete(ctx, key)
		return fmt.Errorf("gocache: set: %w", err)
	}
	return nil
}

// roundUp allows for gocache's freecache store, which cuts a lifetime to whole
// seconds, takes zero to mean for ever, and counts the current second as spent.
func roundUp(ttl time.Duration) time.Duration {
	rounded := (max(ttl, 1) - 1).Truncate(time.Second) + 2*time.Second
	return max(rounded, ttl) // rounded overflows for the longest durations
}
