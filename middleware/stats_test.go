package middleware_test

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/limiter"
	"github.com/breakwater/breakwater/middleware"
)

// An observedApp serves /pipeline/{id}, and keeps its guard's events.
type observedApp struct {
	*middleware.Guard
	t   *testing.T
	mux *http.ServeMux

	mu     sync.Mutex
	events []middleware.Event
}

func newObservedApp(t *testing.T, config middleware.Config) *observedApp {
	t.Helper()
	a := &observedApp{t: t, mux: http.NewServeMux()}
	config.Name, config.Memory, config.RedisBudget, config.Logger = "shop", 8<<20, 2*time.Second, slog.New(slog.DiscardHandler)
	config.OnEvent = func(e middleware.Event) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.events = append(a.events, e)
	}
	var err error
	if a.Guard, err = middleware.New(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.Close() }) // tests that cut Redis off leave changes pending
	return a
}

// mount's handler does what its id says. Its breaker has no circuit, whose
// goroutines could not end with a synctest bubble.
func (a *observedApp) mount(name string, policy middleware.Policy) *observedApp {
	a.t.Helper()
	var err error
	if policy.Cache != nil {
		if policy.Breaker, err = breaker.New(breaker.Config{FailurePercent: -1}); err != nil {
			a.t.Fatal(err)
		}
	}
	p, err := a.Pipeline(name, policy)
	if err != nil {
		a.t.Fatal(err)
	}
	a.mux.Handle("/"+name+"/{id}", httpguard.Middleware(p)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch id := r.PathValue("id"); {
		case strings.HasPrefix(id, "slow"):
			time.Sleep(time.Second)
		case id == "stuck":
			<-r.Context().Done()
		case id == "broken":
			w.WriteHeader(http.StatusInternalServerError)
		case id == "panic":
			panic("on purpose")
		case id == "personal":
			w.Header().Set("Set-Cookie", "a=b")
		}
	})))
	return a
}

// send makes a request such as "GET /a/1", and returns its status; 0 for a panic.
func (a *observedApp) send(ctx context.Context, request string) int {
	defer func() { _ = recover() }()
	method, target, _ := strings.Cut(request, " ")
	w := httptest.NewRecorder()
	a.mux.ServeHTTP(w, httptest.NewRequestWithContext(ctx, method, target, nil))
	return w.Code
}

func (a *observedApp) get(path string) int { return a.send(a.t.Context(), "GET "+path) }

// totals adds up all pipelines' requests and runs, without the zeros.
func (a *observedApp) totals() (requests, runs map[string]uint64) {
	requests, runs = map[string]uint64{}, map[string]uint64{}
	add := func(to, from map[string]uint64) {
		for name, n := range from {
			if n > 0 {
				to[name] += n
			}
		}
	}
	for _, p := range a.Stats().Pipelines {
		add(requests, p.Requests)
		add(runs, p.OriginCalls)
	}
	return requests, runs
}

type observedIDs struct{}

func (observedIDs) MayContain(id string) bool { return id != "absent" }

func TestEachRequestAndRunIsCountedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newObservedApp(t, middleware.Config{})
		cache := &middleware.Cache{TTL: time.Minute, StaleWhileRevalidate: time.Hour, NoEarlyRefresh: true}
		a.mount("a", middleware.Policy{Cache: cache, Exists: middleware.Exists("id", observedIDs{})})
		a.mount("b", middleware.Policy{Cache: cache, Fallback: http.NotFoundHandler()})
		a.mount("c", middleware.Policy{
			Params: middleware.Params{Path: middleware.Rules{"id": middleware.Int(1, 9)}},
			Limits: []limiter.Rule{limiter.PerIP("1-H")},
		})

		wantRequests, wantRuns := map[string]uint64{}, map[string]uint64{}
		check := func(after string) {
			t.Helper()
			synctest.Wait()
			if requests, runs := a.totals(); !maps.Equal(requests, wantRequests) || !maps.Equal(runs, wantRuns) {
				t.Fatalf("after %s: requests %v and runs %v, want %v and %v", after, requests, runs, wantRequests, wantRuns)
			}
		}
		step := func(request, outcome, run string) {
			t.Helper()
			a.send(t.Context(), request)
			if wantRequests[outcome]++; run != "" {
				wantRuns[run]++
			}
			check(request)
		}
		step("GET /a/1", "miss", "success")
		step("GET /a/1", "hit", "")
		step("HEAD /a/1", "hit", "")
		time.Sleep(2 * time.Minute)
		step("GET /a/1", "stale", "success")
		step("PUT /a/1", "write", "success")
		step("GET /a/personal", "bypass", "success")
		step("GET /a/absent", "filtered", "")
		step("GET /a/broken", "failed", "failure")
		step("GET /a/panic", "failed", "failure")
		step("GET /a/stuck", "unavailable", "timeout")
		step("GET /b/broken", "fallback", "failure")
		step("GET /c/0", "invalid", "")
		step("GET /c/1", "passed", "") // without a breaker there is no origin to count
		step("GET /c/1", "limited", "")

		var clients sync.WaitGroup
		for range 100 {
			clients.Go(func() { a.get("/a/slow") })
		}
		synctest.Wait()
		leaving, leave := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, leave)
		a.send(leaving, "GET /a/slow")
		clients.Wait()
		wantRequests["miss"]++
		wantRequests["collapsed"], wantRequests["canceled"] = 99, 1
		wantRuns["success"]++
		check("a crowd")

		if all := a.Stats().Pipelines[0].Requests; len(all) != len(wantRequests) {
			t.Errorf("of the outcomes %v, only %v were tried", all, wantRequests)
		}
		for _, e := range a.events {
			if e.OriginCall {
				wantRuns[e.Outcome]--
			} else {
				wantRequests[e.Outcome]--
			}
		}
		for _, left := range []map[string]uint64{wantRequests, wantRuns} {
			if slices.Max(slices.Collect(maps.Values(left))) != 0 {
				t.Errorf("the counts less the events leave %v", left)
			}
		}
	})
}

func TestEventsGiveTierReasonAndDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newObservedApp(t, middleware.Config{}).mount("a", middleware.Policy{Cache: &middleware.Cache{TTL: time.Hour}})
		a.get("/a/slow")
		a.get("/a/slow")
		a.get("/a/personal")
		want := []middleware.Event{
			{Pipeline: "a", OriginCall: true, Outcome: "success", Duration: time.Second},
			{Pipeline: "a", Outcome: "miss"},
			{Pipeline: "a", Outcome: "hit", Detail: "hot"},
			{Pipeline: "a", OriginCall: true, Outcome: "success"},
			{Pipeline: "a", Outcome: "bypass", Detail: "set-cookie"},
		}
		if !slices.Equal(a.events, want) {
			t.Errorf("got %+v, want %+v", a.events, want)
		}
	})
}

func TestStatsShowHotKeysAndTheirExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newObservedApp(t, middleware.Config{})
		a.mount("a", middleware.Policy{Cache: &middleware.Cache{TTL: 45 * time.Second, Jitter: -1, NoEarlyRefresh: true}})
		expires := time.Now().Add(45 * time.Second)
		a.get("/a/cold")
		for range 40 {
			for range 20 {
				a.get("/a/hot?b=2&a=1")
			}
			time.Sleep(time.Second)
		}
		a.get("/a/new")

		keys := a.HotKeys(10)
		if len(keys) != 1 || keys[0].URL != "example.com/a/hot?a=1&b=2" || !keys[0].Expires.Equal(expires) || keys[0].Rate < 10 || keys[0].Rate > 30 {
			t.Errorf("hot keys: %+v", keys)
		}
		p := a.Stats().Pipelines[0]
		if want := []uint64{0, 2, 0, 1}; p.HotExpiring != 1 || !slices.Equal(p.Expiry.Counts[:4], want) {
			t.Errorf("%d hot keys expire soon, and the spread is %v; want 1 and %v", p.HotExpiring, p.Expiry, want)
		}
	})
}
