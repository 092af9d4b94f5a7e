//go:build chromium

package admin_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/breakwater/breakwater/internal/redistest"
	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/middleware/admin"
)

var (
	screenshot = flag.String("screenshot", "", "fill the charts for a minute, and save the page as this PNG `file`")
	scheme     = flag.String("scheme", "light", "the screenshot's color scheme: light or dark")
	width      = flag.Int("width", 1240, "the screenshot's width")
	height     = flag.Int("height", 1180, "the screenshot's height")
)

func TestPageSignsInShowsKeysAsTextAndMovesTheSwitch(t *testing.T) {
	const markup = `<img src=x onerror="document.title='run'"><b id=bold>`
	b := startBrowser(t)
	for _, prefix := range []string{"", "/ops/cache"} {
		s := newShop(t, nil).mount("products", cached())
		server := httptest.NewServer(http.StripPrefix(prefix, s.admin(admin.Config{})))
		t.Cleanup(server.Close)
		b.emulate(360, 740, "dark")
		b.call("Page.navigate", params{"url": server.URL + prefix})
		b.await(`location.origin === "` + server.URL + `"`)

		b.signIn("wrong")
		b.sees("The token was refused.")
		b.signIn(token)
		b.sees("Healthy")

		for range 200 {
			s.get("/products/" + url.PathEscape(markup))
		}
		b.sees("/products/" + markup)
		b.await(`!document.querySelector("img, #bold") && document.title === "Breakwater" && !location.href.includes("horse")`)
		b.await(`document.documentElement.scrollWidth <= innerWidth`)

		b.run(`window.old = true; location.reload()`)
		b.await(`!window.old`)
		b.sees("circuit closed")

		b.run(`document.querySelector(".switch button").click()`)
		b.sees("degraded for 5 min")
		if status := s.get("/products/1"); status != http.StatusServiceUnavailable {
			t.Errorf("degraded: got %d", status)
		}
		b.run(`document.querySelector(".switch button").click()`)
		b.await(`document.querySelector(".switch button").innerText === "Degrade"`)
		if status := s.get("/products/1"); status != http.StatusOK {
			t.Errorf("restored: got %d", status)
		}

		b.run(`document.querySelector("#sign-out").click()`)
		b.await(`sessionStorage.length === 0 && !document.body.innerText.includes("products")`)
		b.signIn(token)
		b.sees("circuit closed")
		server.Close()
		b.sees("This instance does not answer")
	}
}

func TestPageChartsAndDiagnosesAFloodOfMissingIDs(t *testing.T) {
	s := newShop(t, redistest.Start(t).Client())
	s.mount("products", middleware.Policy{Cache: &middleware.Cache{TTL: 20 * time.Minute, Jitter: 0.6}})
	s.mount("reviews", middleware.Policy{
		Exists: middleware.Exists("id", s.filter(func(context.Context) {})),
		Cache:  &middleware.Cache{TTL: 30 * time.Second, Jitter: 0.5, StaleWhileRevalidate: time.Minute},
	})
	for id := range 300 {
		s.get(fmt.Sprint("http://shop.example/products/", id))
	}
	server := httptest.NewServer(s.admin(admin.Config{}))
	defer server.Close()

	var flooding atomic.Bool
	var clients sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stop()
	for seed := range uint64(4) {
		clients.Go(func() { s.browse(ctx, rand.New(rand.NewPCG(seed, 0)), &flooding) })
	}

	b := startBrowser(t)
	b.emulate(*width, *height, *scheme)
	b.call("Page.navigate", params{"url": server.URL})
	b.signIn(token)
	b.sees("Healthy")
	b.sees("Redis up")
	b.sees("filtering")
	fillCharts := func(share float64) {
		if *screenshot != "" {
			b.await(fmt.Sprintf(`document.querySelector("polygon").getBBox().width >= %f * document.querySelector("svg line").getBBox().width`, share))
		}
	}
	fillCharts(0.6)
	flooding.Store(true)
	b.sees("Penetration")
	b.sees("Policy.Exists")
	b.await(`[".outcomes polygon", ".origin polygon", ".expiry rect"].every((shapes) =>
		[...document.querySelectorAll(shapes)].some((s) => s.getBBox().width > 1 && s.getBBox().height > 10))`)

	if fillCharts(0.95); *screenshot != "" {
		if err := os.WriteFile(*screenshot, b.call("Page.captureScreenshot", params{}).Data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// browse is a client that sends at most a hundred rounds of requests a second.
func (s *shop) browse(ctx context.Context, random *rand.Rand, flooding *atomic.Bool) {
	popular := rand.NewZipf(random, 1.2, 1, 400)
	get := func(pipeline string, id uint64) { s.get(fmt.Sprintf("http://shop.example/%s/%d", pipeline, id)) }
	for pace := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-pace {
		get("products", popular.Uint64())
		if random.IntN(3) == 0 {
			get("reviews", popular.Uint64())
		}
		if flooding.Load() && random.IntN(2) == 0 {
			get("products", products+random.Uint64N(1e9))
		}
		if flooding.Load() && random.IntN(10) == 0 {
			get("reviews", products+random.Uint64N(1e9))
		}
	}
}
