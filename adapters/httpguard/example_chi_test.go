package httpguard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/breakwater/breakwater/adapters/httpguard"
	breakwater "github.com/breakwater/breakwater/middleware"
)

// chi has a package named middleware too, so import this one under an alias:
//
//	breakwater "github.com/breakwater/breakwater/middleware"
func ExampleMiddleware_chi() {
	guard, err := breakwater.New(breakwater.Config{})
	if err != nil {
		panic(err)
	}
	defer guard.Close()

	products, err := guard.Pipeline("products", breakwater.Policy{
		Params: breakwater.Params{Path: breakwater.Rules{"id": breakwater.Int(1, 1_000_000)}},
		Cache:  &breakwater.Cache{TTL: 30 * time.Minute, Public: true},
	})
	if err != nil {
		panic(err)
	}

	router := chi.NewRouter()
	// Authentication goes first: a hit skips everything after the pipeline.
	router.Use(middleware.BasicAuth("shop", map[string]string{"ann": "secret"}))
	router.With(httpguard.Middleware(products)).Get("/products/{id}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "product", chi.URLParam(r, "id"))
	})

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
