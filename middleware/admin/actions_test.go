package admin_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/breakwater/breakwater/internal/redistest"
	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/middleware/admin"
)

func TestInvalidateEndsWhatItNames(t *testing.T) {
	for body, reloads := range map[string]int64{
		`{"tags":["product:1"]}`:                                           1,
		`{"tags":[],"paths":["/products/2"],"pipelines":[]}`:               1,
		`{"pipelines":["products"]}`:                                       3,
		"\ufeff" + `{"tags":["product:1"],"paths":["/products/2"]}` + "\n": 2,
	} {
		s := newShop(t, nil).mount("products", cached())
		readAll := func() { s.product(1); s.product(2); s.product(3) }
		readAll()
		expect(t, send(s.admin(admin.Config{}), "POST /invalidate", body), 200, `"state":"done"`)
		readAll()
		s.expectRuns(3 + reloads)
	}
}

func TestABadOrderIsRefusedWholeWithItsCause(t *testing.T) {
	s := newShop(t, nil).mount("products", cached()).mount("bare", middleware.Policy{})
	h := s.admin(admin.Config{Router: s.mux})
	s.product(1)
	for _, c := range []struct {
		route, body string
		status      int
		want        string
	}{
		{"invalidate", ``, 400, "it is empty"},
		{"invalidate", `{}`, 400, "nothing to invalidate"},
		{"invalidate", `null`, 400, "nothing to invalidate"},
		{"invalidate", `tags=product:1`, 400, "Send JSON like"},
		{"invalidate", `{"tag":["product:1"]}`, 400, `unknown field \"tag\"`},
		{"invalidate", `{"tags":"product:1"}`, 400, "tags cannot be a JSON string"},
		{"invalidate", `{"tags":["product:1"]}{}`, 400, "more follows"},
		{"invalidate", `{"tags":["product:1"," "]}`, 400, "empty"},
		{"invalidate", `{"tags":["product:1"],"paths":["products/1"]}`, 400, "give paths like"},
		{"invalidate", `{"paths":["/products/1"],"pipelines":["produce"]}`, 400, `no pipeline named \"produce\"`},
		{"invalidate", `{"tags":["product:1"` + strings.Repeat(`,"a"`, 10_000) + `]}`, 413, "at most 10000"},
		{"invalidate", `{"tags":["product:1"]}` + strings.Repeat(" ", 1<<20), 413, "over 1048576 bytes"},
		{"degrade", `{"pipeline":"produce","for":"1m"}`, 400, "has [products]"},
		{"degrade", `{"pipeline":"bare","for":"1m"}`, 400, "with a Cache, Breaker or Fallback"},
		{"degrade", `{"pipeline":"products"}`, 400, "must be a duration"},
		{"degrade", `{"pipeline":"products","for":"60"}`, 400, "must be a duration"},
		{"degrade", `{"pipeline":"products","for":"-1m"}`, 400, "must be a duration"},
		{"degrade", `{"pipeline":"products","for":"25h"}`, 400, "up to 24h"},
		{"degrade", `{"pipeline":"products","for":60}`, 400, "for cannot be a JSON number"},
		{"rebuild", `{"filter":"ids"}`, 400, "no filter named"},
		{"warm", `{"urls":[]}`, 400, "nothing to warm"},
		{"warm", `{"urls":["/products/2"],"per_second":-1}`, 400, "must be positive"},
	} {
		expect(t, send(h, "POST /"+c.route, c.body), c.status, c.want)
	}
	s.product(1)
	s.product(3)
	s.expectRuns(2)
}

func TestAChangeThatRedisDidNotTakeIsPending(t *testing.T) {
	server := redistest.Start(t)
	s := newShop(t, server.Client()).mount("products", cached())
	h := s.admin(admin.Config{})
	redistest.Eventually(t, time.Minute, "Redis", func() bool { return s.guard.Stats().Redis == "up" })
	expect(t, send(h, "POST /invalidate", `{"tags":["a"]}`), 200, "done")
	s.product(1)
	s.product(2)

	server.Kill()
	redistest.Eventually(t, time.Minute, "its loss", func() bool { return s.guard.Stats().Redis == "down" })
	expect(t, send(h, "POST /invalidate", `{"tags":["product:1"],"paths":["/products/2"]}`), 202, `"state":"pending"`)
	s.product(1)
	s.product(2)
	s.expectRuns(4)
	expect(t, send(h, "POST /degrade", `{"pipeline":"products","for":"1h"}`), 202, `"state":"pending"`)
	s.product(3)
	s.expectRuns(4)
}

func TestDegradeAndRestore(t *testing.T) {
	s := newShop(t, nil).mount("products", cached())
	h := s.admin(admin.Config{})
	expect(t, send(h, "POST /degrade", `{"pipeline":"products","for":"1h"}`), 200, "done")
	expect(t, send(s.mux, "GET /products/1", "", "Authorization", ""), 503, "")
	expect(t, send(h, "GET /diagnosis", ""), 200, "degrade switch of products is on")
	expect(t, send(h, "POST /degrade", `{"pipeline":"products","for":"0"}`), 200, "done")
	expect(t, send(s.mux, "GET /products/1", "", "Authorization", ""), 200, "a product")
}

func TestRebuildWaitsOnlyForAQuickScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, nil)
		var slow atomic.Bool
		f := s.filter(func(context.Context) {
			if slow.Load() {
				time.Sleep(time.Minute)
			}
		})
		h := s.admin(admin.Config{})
		expect(t, send(h, "POST /rebuild", `{"filter":"ids"}`), 200, "done")
		slow.Store(true)
		expect(t, send(h, "POST /rebuild", `{"filter":"ids"}`), 202, "scan goes on")
		time.Sleep(2 * time.Minute)
		if got := f.Stats().Rebuilds; got != 3 {
			t.Errorf("the filter was filled %d times, want 3", got)
		}
	})
}

func TestWarmingFillsTheKeysThatClientsUse(t *testing.T) {
	for site, sites := range map[string][]string{"http://example.com": nil, "https://shop.example": {"https://Shop.example/"}} {
		synctest.Test(t, func(t *testing.T) {
			s := newShop(t, nil).mount("products", cached())
			h := s.admin(admin.Config{Router: s.mux, Sites: sites})
			body := `{"urls":["/products/1?a=b","` + site + `/products/2#top","/products/10000"]}`
			expect(t, send(h, "POST /warm", body), 202, `"running":true,"total":3`)
			time.Sleep(time.Second)
			expect(t, send(h, "GET /warm", ""), 200, `"running":false,"total":3,"done":3,"failed":1`)
			s.get(site + "/products/1?a=b")
			s.get(site + "/products/2")
			s.expectRuns(3)
		})
	}
}

func TestWarmingTakesOnlyTheApplicationsURLs(t *testing.T) {
	s := newShop(t, nil)
	router := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the router got %s%s", r.Host, r.URL) })
	h := s.admin(admin.Config{Router: router, Sites: []string{"http://shop.example"}})
	for _, url := range []string{
		"http://other.example/a", "//other.example/a", "http://shop.example:81/a", "https://shop.example/a",
		"http://shop.example@other.example/", "http://user@shop.example/", ".other.example/a", "mailto:a", "", "/%zz",
	} {
		expect(t, send(h, "POST /warm", `{"urls":["/a","`+url+`"]}`), 400, "urls[1]")
	}
	expect(t, send(s.admin(admin.Config{}), "POST /warm", `{"urls":["/a"]}`), 501, "set Router")
}

func TestOneWarmUpRunsAtATimeUntilItIsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, nil).mount("products", cached())
		h := s.admin(admin.Config{Router: s.mux})
		const body = `{"urls":["/products/1","/products/2","/products/3"],"per_second":1}`
		expect(t, send(h, "POST /warm", body), 202, "")
		expect(t, send(h, "POST /warm", body), 409, "is running")
		synctest.Wait()
		expect(t, send(h, "DELETE /warm", ""), 202, "pending")
		synctest.Wait()
		expect(t, send(h, "GET /warm", ""), 200, `"running":false,"total":3,"done":1,"failed":0,"error":"context canceled"`)

		expect(t, send(h, "POST /warm", body), 202, "")
		h.Close()
		time.Sleep(time.Minute)
		s.expectRuns(1)
	})
}
