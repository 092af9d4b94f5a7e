package middleware_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/middleware"
)

func ExampleGuard_Warm() {
	guard, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	products, err := guard.Pipeline("products", middleware.Policy{Cache: &middleware.Cache{TTL: time.Hour}})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()
	router := http.NewServeMux()
	router.Handle("GET /products/{id}", httpguard.Middleware(products)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "product ", r.PathValue("id"))
	})))

	result, err := guard.Warm(context.Background(), middleware.Warmup{
		Handler:   router,
		URLs:      []string{"http://shop.example/products/1", "http://shop.example/products/2"},
		PerSecond: 100,
	})
	fmt.Println(result.Done, result.Failed, err)
	// Output: 2 0 <nil>
}
