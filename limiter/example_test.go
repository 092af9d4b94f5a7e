package limiter_test

import (
	"net/http"

	"github.com/breakwater/breakwater/limiter"
)

// The rules go in a policy's Limits. A request must pass all of them.
func Example() {
	_ = []limiter.Rule{
		limiter.PerIP("100-S"),
		limiter.PerHeader("X-API-Key", "10000-D").Shared(),
		limiter.PerParam("id", "50-10s"),
		limiter.PerRoute("5000-S"),
	}
}

func ExampleRule_RateFrom() {
	// Authentication has put the account in the request's context.
	type accountKey struct{}
	type account struct{ id, plan string }
	accountOf := func(r *http.Request) account {
		a, _ := r.Context().Value(accountKey{}).(account)
		return a
	}
	rates := map[string]string{"pro": "600-M", "enterprise": "6000-M"}

	_ = limiter.PerUser(func(r *http.Request) string { return accountOf(r).id }, "60-M").
		RateFrom(func(r *http.Request) string { return rates[accountOf(r).plan] })
}
