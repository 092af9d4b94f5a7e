package redisbloom_test

import (
	"context"
	"iter"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/store/redisbloom"
)

func productIDs(context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) { yield("42", nil) }
}

func ExampleNew() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"}) // with the RedisBloom module
	guard, err := middleware.New(middleware.Config{Name: "shop", Redis: rdb})
	if err != nil {
		log.Fatal(err)
	}

	ids, err := redisbloom.New(guard, "product-ids", redisbloom.Config{Scan: productIDs, Capacity: 200_000_000})
	if err != nil {
		log.Fatal(err)
	}
	policy := middleware.Policy{Exists: middleware.Exists("id", ids)}
	if _, err := guard.Pipeline("products", policy); err != nil {
		log.Fatal(err)
	}

	// After each insert:
	if err := ids.Add(context.Background(), "43"); err != nil {
		log.Print(err) // it is sent when Redis is back
	}
	_ = guard.Close()
}
