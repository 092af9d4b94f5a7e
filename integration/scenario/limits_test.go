package scenario

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/breakwater/breakwater/limiter"
	"github.com/breakwater/breakwater/middleware"
)

func limitedBy(rules ...limiter.Rule) middleware.Policy { return middleware.Policy{Limits: rules} }

// getFrom asks for /items/1 from a peer's address.
func (a *app) getFrom(peer string, headers ...string) *reply {
	r := a.request(http.MethodGet, "/items/1", "", headers...)
	r.RemoteAddr = peer
	return a.do(r)
}

func TestLimitCountsHitsAndTellsEachRequestItsOwnQuota(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		policy := cached(time.Hour)
		policy.Limits = []limiter.Rule{limiter.PerIP("3-M")}
		o := a.mount(route{policy: policy})
		reset := fmt.Sprint(time.Now().Add(time.Minute).Unix())
		for _, left := range []string{"2", "1", "0"} {
			a.get("/items/1").want(200, "v1").
				wantHeader("X-RateLimit-Limit", "3").wantHeader("X-RateLimit-Remaining", left).wantHeader("X-RateLimit-Reset", reset)
		}
		a.get("/items/1").wantHeader("X-RateLimit-Remaining", "0").wantHeader("Retry-After", "60").wantProblem(429)
		a.send(http.MethodPut, "/items/1", "new").wantProblem(429)
		o.wantRuns(1)
	})
}

func TestRotatingAddressesInOneIPv6NetworkShareALimit(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		a.mount(route{policy: limitedBy(limiter.PerIP("3-M"))})
		for i, status := range []int{200, 200, 200, 429, 429} {
			a.getFrom(fmt.Sprintf("[2001:db8:0:1:%d::1]:4000", i)).wantStatus(status)
		}
		a.getFrom("[2001:db8:0:2::1]:4000").wantStatus(200)
	})
}

func TestSteadyClientIsNotStarvedAndRetryAfterIsTrue(t *testing.T) {
	inBubble(t, func(t *testing.T, a *app) {
		a.mount(route{policy: limitedBy(limiter.PerIP("5-10s"))})
		time.Sleep(300 * time.Millisecond)
		var passed int
		var promised time.Time
		for range 60 {
			got := a.get("/items/1")
			if due := !time.Now().Before(promised); !promised.IsZero() && due != (got.status == 200) {
				t.Errorf("status %d at %v from the time that Retry-After gave", got.status, time.Since(promised))
			}
			if promised = (time.Time{}); got.status == 200 {
				passed++
			} else {
				got.wantProblem(429)
				seconds, _ := strconv.Atoi(got.header.Get("Retry-After"))
				promised = time.Now().Add(time.Duration(seconds) * time.Second)
			}
			time.Sleep(time.Second)
		}
		if passed != 30 {
			t.Errorf("%d passed in six windows, want 30", passed)
		}
	})
}

func TestOnlyTrustedProxiesNameTheClient(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		a.config.TrustedProxies = []string{"10.0.0.0/8"}
		a.mount(route{policy: limitedBy(limiter.PerIP("1-M"))})
		a.getFrom("10.0.0.1:1", "X-Forwarded-For", "203.0.113.1").wantStatus(200)
		a.getFrom("10.0.0.1:1", "X-Forwarded-For", "203.0.113.2").wantStatus(200)
		a.getFrom("10.0.0.2:1", "X-Forwarded-For", "203.0.113.9, 203.0.113.1, 10.0.0.1").wantStatus(429)
		a.getFrom("198.51.100.1:1", "X-Forwarded-For", "203.0.113.3").wantStatus(200)
		a.getFrom("198.51.100.1:2", "X-Forwarded-For", "203.0.113.4").wantStatus(429)
	})
}

func TestUsersAreLimitedByTheirPlans(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		plan := func(r *http.Request) string { return map[string]string{"ann": "3-M"}[userOf(r)] }
		a.mount(route{outer: []layer{authLayer("User")}, policy: limitedBy(limiter.PerUser(userOf, "1-M").RateFrom(plan))})
		for user, limit := range map[string]int{"ann": 3, "bob": 1, "eve": 1, "": 1} {
			for range limit {
				a.get("/items/1", "User", user).wantStatus(200).wantHeader("X-RateLimit-Limit", fmt.Sprint(limit))
			}
			a.get("/items/1", "User", user).wantStatus(429)
		}
	})
}

func TestEveryRuleOfAPolicyApplies(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		policy := limitedBy(limiter.PerParam("id", "2-M"), limiter.PerHeader("x-api-key", "3-M"))
		policy.Params.Path = middleware.Rules{"id": middleware.Int(1, 99)}
		a.mount(route{policy: policy})
		a.get("/items/7", "X-API-Key", "a").wantStatus(200).wantHeader("X-RateLimit-Remaining", "1")
		a.get("/items/007", "X-API-Key", "a").wantStatus(200)
		a.get("/items/+7", "X-API-Key", "b").wantStatus(429)
		a.get("/items/8", "X-API-Key", "a").wantStatus(200)
		a.get("/items/9", "X-API-Key", "a").wantStatus(429)
	})
}

func TestEachRouteHasItsOwnCount(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		items := a.mount(route{policy: limitedBy(limiter.PerRoute("1-M"))})
		a.mount(route{path: "/users/{id}", sharing: items})
		a.get("/items/1").wantStatus(200)
		a.get("/items/2").wantStatus(429)
		a.get("/users/1").wantStatus(200)
	})
}
