package gocache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/breakwater/breakwater/store/gocache"
)

func ExampleNew() {
	// With gocache itself: gocache.New(yourCache, store.WithExpiration).
	// The result goes in middleware.Config.Tier.
	tier := gocache.New(newMemoryStore(), withExpiration)

	ctx := context.Background()
	if err := tier.Set(ctx, "greeting", []byte("hello"), time.Minute); err != nil {
		log.Fatal(err)
	}
	for _, key := range []string{"greeting", "farewell"} {
		value, err := tier.Get(ctx, key)
		fmt.Printf("%q %v\n", value, err)
	}
	// Output:
	// "hello" <nil>
	// "" store: miss
}

func ExampleNew_typed() {
	// With gocache itself: gocache.New(cache.New[[]byte](yourStore), store.WithExpiration).
	tier := gocache.New(typed[[]byte]{newMemoryStore()}, withExpiration)

	ctx := context.Background()
	if err := tier.Set(ctx, "greeting", []byte("hello"), time.Minute); err != nil {
		log.Fatal(err)
	}
	value, err := tier.Get(ctx, "greeting")
	fmt.Printf("%q %v\n", value, err)
	// Output: "hello" <nil>
}
