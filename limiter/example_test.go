package limiter_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/limiter"
	"github.com/breakwater/breakwater/middleware"
)

func ExampleRule_RateFrom() {
	// Authentication has put the account in the request's context.
	type accountKey struct{}
	type account struct{ id, plan string }
	accountOf := func(r *http.Request) account {
		a, _ := r.Context().Value(accountKey{}).(account)
		return a
	}
	rates := map[string]string{"pro": "600-M", "enterprise": "6000-M"}
	byPlan := limiter.PerUser(func(r *http.Request) string { return accountOf(r).id }, "60-M").
		RateFrom(func(r *http.Request) string { return rates[accountOf(r).plan] })

	guard, err := middleware.New(middleware.Config{})
	if err != nil {
		panic(err)
	}
	defer guard.Close()
	api, err := guard.Pipeline("api", middleware.Policy{Limits: []limiter.Rule{byPlan}})
	if err != nil {
		panic(err)
	}
	handler := httpguard.Middleware(api)(http.NotFoundHandler())

	for _, a := range []account{{"1", "free"}, {"2", "pro"}} {
		w, ctx := httptest.NewRecorder(), context.WithValue(context.Background(), accountKey{}, a)
		handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		fmt.Println(a.plan, w.Header().Get("X-RateLimit-Limit"))
	}
	// Output:
	// free 60
	// pro 600
}

func ExampleRule_Store() {
	store := memory.NewStoreWithOptions(ulule.StoreOptions{Prefix: "shop"}) // or the one that you have

	limits := []limiter.Rule{
		limiter.PerIP("100-S").Sliding(),
		limiter.PerHeader("X-API-Key", "2-H").Store(store),
	}

	guard, err := middleware.New(middleware.Config{})
	if err != nil {
		panic(err)
	}
	defer guard.Close()
	api, err := guard.Pipeline("api", middleware.Policy{Limits: limits})
	if err != nil {
		panic(err)
	}
	handler := httpguard.Middleware(api)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for range 3 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-API-Key", "k")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 200
	// 429
}
