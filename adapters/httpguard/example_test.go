package httpguard_test

import (
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/middleware"
)

func ExampleMiddleware() {
	guard, err := middleware.New(middleware.Config{})
	if err != nil {
		panic(err)
	}
	defer guard.Close()

	products, err := guard.Pipeline("products", middleware.Policy{
		Params: middleware.Params{Path: middleware.Rules{"id": middleware.Int(1, 1_000_000)}},
		Cache:  &middleware.Cache{TTL: 30 * time.Minute, Public: true},
	})
	if err != nil {
		panic(err)
	}

	protect := httpguard.Middleware(products)
	show := func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "product", r.PathValue("id")) }
	router := http.NewServeMux()
	// Authentication goes first: a hit skips everything after the pipeline.
	router.Handle("GET /products/{id}", authenticate(protect(http.HandlerFunc(show))))

	for _, password := range []string{"secret", "secret", "guess"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/products/42", nil)
		r.SetBasicAuth("ann", password)
		router.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header()["Cache-Status"])
	}
	// Output:
	// 200 [Breakwater; fwd=miss; stored]
	// 200 [Breakwater; hit]
	// 401 []
}

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ann" || subtle.ConstantTimeCompare([]byte(password), []byte("secret")) != 1 {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
