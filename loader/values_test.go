package loader_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/breakwater/breakwater/loader"
	"github.com/breakwater/breakwater/middleware"
)

type jsonCodec[V any] struct{}

func (jsonCodec[V]) Marshal(v V) ([]byte, error)            { return json.Marshal(v) }
func (jsonCodec[V]) Unmarshal(data []byte) (v V, err error) { return v, json.Unmarshal(data, &v) }

// identity is a codec that copies nothing.
type identity struct{}

func (identity) Marshal(v []byte) ([]byte, error)      { return v, nil }
func (identity) Unmarshal(data []byte) ([]byte, error) { return data, nil }

func constant[K comparable, V any](v V) loader.Config[K, V] {
	return loader.Config[K, V]{TTL: time.Hour, Load: func(context.Context, K) (V, error) { return v, nil }}
}

func TestNoCallerCanChangeWhatAnotherGets(t *testing.T) {
	for _, codec := range []loader.Codec[[]byte]{nil, identity{}} {
		loaded := []byte("abc")
		c := constant[int](loaded)
		c.Codec = codec
		values := must(loader.New(newGuard(t, middleware.Config{}), "value", c))
		for range 3 {
			together(10, func(int) {
				v := must(values.Get(t.Context(), 1))
				if string(v) != "abc" {
					t.Errorf("got %q", v)
				}
				v[0] = 'x'
			})
			loaded[1] = 'y'
		}
	}
}

func TestAValueTooLargeToStoreIsReturnedAndCounted(t *testing.T) {
	guard, large := newGuard(t, middleware.Config{}), strings.Repeat("x", 3<<20)
	values := must(loader.New(guard, "product", constant[int](large)))
	for range 2 {
		if r := must(values.Lookup(t.Context(), 1)); r.Value != large || r.Stale {
			t.Errorf("got %d bytes; stale: %v", len(r.Value), r.Stale)
		}
	}
	if s := row(t, guard); s.Requests["bypass"] != 2 || s.Bypasses["large"] != 2 {
		t.Errorf("the row is %+v", s)
	}
}

// A label's text leaves out a field.
type label struct{ shop, name string }

func (l label) String() string { return l.name }

func TestDifferentKeysNeverShareAnEntry(t *testing.T) {
	guard, loads := newGuard(t, middleware.Config{}), 0
	labels := must(loader.New(guard, "label", loader.Config[label, [2]string]{TTL: time.Hour, Load: func(_ context.Context, l label) ([2]string, error) {
		loads++
		return [2]string{l.shop, l.name}, nil
	}}))
	keys := []label{{"a", "b"}, {"c", "b"}, {"a", "b "}, {"a:b", ""}, {"", "a:b"}, {"a", "x,y"}, {"a", "\xff"}, {"a", "\xfe"}}
	for _, key := range slices.Concat(keys, keys) {
		if got := must(labels.Get(t.Context(), key)); got != [2]string{key.shop, key.name} {
			t.Errorf("%q gave %q", key, got)
		}
	}
	for _, key := range keys {
		before := loads
		_ = guard.Invalidate(t.Context(), labels.Tag(key))
		if must(labels.Get(t.Context(), key)); loads != before+1 {
			t.Errorf("the tag %q did not end %q", labels.Tag(key), key)
		}
	}
	if _, err := labels.Get(t.Context(), label{name: strings.Repeat("x", 70_000)}); err == nil || !strings.Contains(err.Error(), "4096") {
		t.Errorf("a long key gave %v", err)
	}
}

func TestNewNamesWhatCannotBeStored(t *testing.T) {
	guard := newGuard(t, middleware.Config{})
	if _, err := loader.New(guard, "a", constant[int](label{})); err == nil || !strings.Contains(err.Error(), "label.shop") {
		t.Errorf("got %v", err)
	}
	if _, err := loader.New(guard, "a", constant[float64](0)); err == nil || !strings.Contains(err.Error(), "key float64") {
		t.Errorf("got %v", err)
	}
}
