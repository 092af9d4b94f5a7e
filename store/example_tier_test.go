package store_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/store"
)

// A mapTier keeps its values for ever. A real tier bounds its size, and drops a value after its ttl.
type mapTier struct{ values sync.Map }

func (t *mapTier) Get(_ context.Context, key string) ([]byte, error) {
	if value, ok := t.values.Load(key); ok {
		return value.([]byte), nil
	}
	return nil, store.ErrMiss
}

func (t *mapTier) Set(_ context.Context, key string, value []byte, _ time.Duration) error {
	t.values.Store(key, value)
	return nil
}

func ExampleTier() {
	tier := new(mapTier)
	guard, err := middleware.New(middleware.Config{Name: "shop", Tier: tier, RedisBudget: 5 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	products, err := guard.Pipeline("products", middleware.Policy{Cache: &middleware.Cache{TTL: time.Minute}})
	if err != nil {
		log.Fatal(err)
	}
	handler := httpguard.Middleware(products)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "an anchor")
	}))

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/42", nil))
	fmt.Println(w.Header().Get("Cache-Status"))

	if err := guard.Close(); err != nil {
		log.Fatal(err)
	}
	entries := 0
	for range tier.values.Range {
		entries++
	}
	fmt.Println("entries in the tier:", entries)
	// Output:
	// Breakwater; fwd=miss; stored
	// entries in the tier: 1
}
