package limiter_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/limiter"
	"github.com/breakwater/breakwater/middleware"
)

// A policy with only Limits is a rate limiter.
func ExamplePerIP() {
	guard, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	login, err := guard.Pipeline("login", middleware.Policy{Limits: []limiter.Rule{limiter.PerIP("2-H")}})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()
	handler := httpguard.Middleware(login)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, client := range []string{"192.0.2.1", "192.0.2.1", "192.0.2.1", "192.0.2.2"} {
		r, w := httptest.NewRequest(http.MethodPost, "/login", nil), httptest.NewRecorder()
		r.RemoteAddr = client + ":4000"
		handler.ServeHTTP(w, r)
		fmt.Println(client, w.Code, "remaining:", w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 192.0.2.1 200 remaining: 1
	// 192.0.2.1 200 remaining: 0
	// 192.0.2.1 429 remaining: 0
	// 192.0.2.2 200 remaining: 1
}
