package gocache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/breakwater/breakwater/store"
)

// TypedCache is the part of gocache's API that a tier needs. O is gocache's
// option type, and T the type of the values: []byte, string or any.
type TypedCache[O, T any] interface {
	Get(ctx context.Context, key any) (T, error)
	Set(ctx context.Context, key any, value T, options ...O) error
	Delete(ctx context.Context, key any) error
}

// Cache is a gocache store, or a cache or chain of any.
type Cache[O any] interface{ TypedCache[O, any] }

// errNotFound matches gocache's miss, whose Is method compares messages.
var errNotFound = errors.New("value not found in store")

// New returns a tier that keeps its values in cache, which must give them back
// as []byte or string. Pass gocache's store.WithExpiration as expiration. New
// panics if either is nil.
//
// Lifetimes are rounded up to whole seconds, plus one, so that no store drops
// an entry early.
func New[O any](cache Cache[O], expiration func(time.Duration) O) store.Tier {
	return NewTyped(cache, expiration)
}

// NewTyped is [New] for a cache or chain of []byte or string. It panics if the
// values have a type that can hold neither.
func NewTyped[O, T any](cache TypedCache[O, T], expiration func(time.Duration) O) store.Tier {
	if cache == nil || expiration == nil {
		panic("gocache: New needs a cache and gocache's store.WithExpiration")
	}
	if _, ok := encode[T](nil); !ok {
		panic(fmt.Sprintf("gocache: a cache of %v cannot hold entries; pass its store, or a cache of []byte or string", reflect.TypeFor[T]()))
	}
	return tier[O, T]{cache, expiration}
}

// encode returns value as a T, if a T can be a []byte or a string.
func encode[T any](value []byte) (T, bool) {
	encoded, ok := any(value).(T)
	if !ok {
		encoded, ok = any(string(value)).(T)
	}
	return encoded, ok
}

type tier[O, T any] struct {
	cache      TypedCache[O, T]
	expiration func(time.Duration) O
}

func (t tier[O, T]) Get(ctx context.Context, key string) ([]byte, error) {
	found, err := t.cache.Get(ctx, key)
	if errors.Is(err, errNotFound) {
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
	encoded, _ := encode[T](value)
	expiration := t.expiration(roundUp(ttl))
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
