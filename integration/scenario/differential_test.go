package scenario

import (
	"compress/gzip"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/limiter"
	"github.com/breakwater/breakwater/middleware"
)

var seeds = flag.Uint64("seeds", 6, "how many applications the differential test builds for each adapter and mode")

// Each seed picks middleware, a policy and requests. The application is built
// twice, with and without the pipeline, and the two must agree but for what
// excuse lists.
func TestApplicationBehavesAsWithoutAPipeline(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			withAndWithoutDetaching(t, func(t *testing.T, a *app, noDetach bool) {
				random := rand.New(rand.NewPCG(seed, uint64(slices.Index(frameworks, a.framework))))
				plan := drawPlan(random, int(seed), noDetach)
				plain, protected := plan.build(newApp(t, a.framework), false), plan.build(a, true)
				t.Log(plan)
				for i := range 60 {
					q := drawRequest(random)
					for repeat := range 1 + random.IntN(3) {
						id := fmt.Sprint(i, ".", repeat)
						want, got := plain.observe(q, id), protected.observe(q, id)
						cacheStatus := got["client Cache-Status"]
						excuse(want, got)
						for _, fact := range differing(want, got) {
							t.Errorf("%s %s: %s is %.200q, and %.200q without the pipeline (%q, %s)", q.method, q.target, fact, got[fact], want[fact], q.headers, cacheStatus)
						}
						time.Sleep(5 * time.Second) // past the backoff of a failing key
					}
				}
			})
		})
	}
}

// facts are what the client, outer middleware and the access log saw of one request.
type facts map[string]string

// excuse removes the allowed differences. docs/http-caching.md lists them too.
func excuse(plain, protected facts) {
	drop := func(names ...string) {
		for _, name := range names {
			delete(plain, name)
			delete(protected, name)
		}
	}
	// A handler that does not run stores no values for outer middleware.
	if strings.Contains(protected["client Cache-Status"], "; hit") {
		drop("outer note")
	}
	// What was written before a panic is discarded, so recovery can still send its 500.
	if strings.Contains(plain["outer request"], "/panic/") && plain["client status"] == "200 false" && protected["client status"] == "500 false" {
		clear(plain)
		clear(protected)
	}
	for _, who := range []string{"client ", "outer "} {
		// Nothing inside can delete an outer Vary, as Gin's gzip does on an error.
		if plain[who+"Vary"] == "" && !strings.Contains(protected[who+"Vary"], "Language") {
			drop(who + "Vary")
		}
		// The pipeline has headers of its own, and knows the length of what it holds.
		drop(who+"Cache-Status", who+"Age", who+"Content-Length", who+"X-Ratelimit-Limit", who+"X-Ratelimit-Remaining", who+"X-Ratelimit-Reset")
		// It gives a stored response a validator and a content type, and serves ranges of it.
		for _, name := range []string{who + "Etag", who + "Content-Type", who + "Accept-Ranges"} {
			if plain[name] == "" {
				drop(name)
			}
		}
		// Its 304 has that validator in place of the date.
		if plain["client status"] == "304 false" && protected[who+"Last-Modified"] == "" {
			drop(who + "Last-Modified")
		}
		// It has the Vary of the stored response too, which middleware may leave out of its own (RFC 9110 §15.4.5).
		if plain["client status"] == "304 false" && strings.HasPrefix(protected[who+"Vary"], strings.TrimSuffix(plain[who+"Vary"], "]")) {
			drop(who + "Vary")
		}
		// Compressing middleware may decide otherwise. Bodies are compared as the client decodes them.
		if plain[who+"Content-Encoding"] != protected[who+"Content-Encoding"] {
			if drop(who+"Content-Encoding", who+"Vary"); plain["client body"] == "" {
				drop(who + "Content-Type")
			}
		}
	}
}

func differing(a, b facts) []string {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return a[name] == b[name] })
}

// A plan is one application's choices from the pool.
type plan struct {
	outer, inner []string
	policy       string
	noDetach     bool
}

var policyPool = []string{"cache", "short cache", "revalidating", "breaker", "cache", "limits"}

func drawPlan(random *rand.Rand, turn int, noDetach bool) plan {
	p := plan{policy: policyPool[turn%len(policyPool)], noDetach: noDetach}
	for _, m := range middlewarePool {
		switch side := random.IntN(3); {
		case side == 0:
		case side == 1 && m.inside:
			p.inner = append(p.inner, m.name)
		default:
			p.outer = append(p.outer, m.name)
		}
	}
	return p
}

func (p plan) String() string {
	return fmt.Sprintf("%q around %s around %q", p.outer, p.policy, p.inner)
}

func (p plan) pipeline(a *app) layer {
	policy := middleware.Policy{NoDetach: p.noDetach}
	switch p.policy {
	case "cache":
		policy.Cache = &middleware.Cache{TTL: time.Hour, MaxBody: 8 << 10}
	case "short cache":
		policy.Cache = &middleware.Cache{TTL: 8 * time.Second}
	case "revalidating":
		policy.Cache = &middleware.Cache{TTL: time.Second, StaleWhileRevalidate: time.Hour}
	case "breaker":
		policy.Breaker = a.breaker(breaker.Config{})
	case "limits":
		policy.Limits = []limiter.Rule{limiter.PerRoute("100-S")}
	}
	return guarded(a.pipeline("all", policy))
}

// A site is a plan, built and listening.
type site struct {
	*app

	mu   sync.Mutex // guards the rest
	seen facts
	rows map[string]string
}

func (p plan) build(a *app, protected bool) *site {
	s := &site{app: a, rows: map[string]string{}}
	use := func(names []string) {
		for _, m := range middlewarePool {
			if slices.Contains(names, m.name) {
				a.router.use(m.build(s))
			}
		}
	}
	a.router.use(afterwards(s.witness))
	if use(p.outer); protected {
		a.router.use(p.pipeline(a))
	}
	use(p.inner)
	for name, handler := range handlerPool(s) {
		a.router.handle("/"+name+"/{id}", nil, handler)
	}
	for name, handler := range nativePool {
		a.router.handle("/"+name+"/{id}", []layer{handler}, http.NotFoundHandler())
	}
	a.listenOnPipes(addFilesAndRewrites(a))
	return s
}

// record adds to a fact, so that middleware that runs twice shows.
func (s *site) record(name string, value ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, _, _ := strings.Cut(fmt.Sprintln(value...), " goroutine ") // without a panic's stack
	s.seen[name] = strings.TrimSpace(s.seen[name] + " " + text)
}

func (s *site) witness(o outcome) {
	s.record("outer request", o.request.Method, o.request.URL, o.route, o.query("q"), o.request.Header, o.request.Context().Err())
	s.record("outer status", o.status)
	s.record("outer error", o.err)
	s.record("outer note", o.value("note"))
	for name, values := range o.header {
		if len(values) > 0 {
			s.record("outer "+name, slices.Compact(slices.Clone(values)))
		}
	}
}

func (s *site) observe(q drawnRequest, id string) facts {
	s.mu.Lock()
	s.seen = facts{}
	s.mu.Unlock()
	got := s.send(q.method, q.target, q.body, append([]string{"X-Request-Id", id}, q.headers...)...)
	synctest.Wait()
	if got.header.Get("Content-Encoding") == "gzip" && got.body != "" && slices.Contains(q.headers, "gzip") {
		got.body = gunzip(got.body)
	}
	s.record("client status", got.status, got.err != nil)
	s.record("client body", got.body)
	s.record("client trailer", got.trailer)
	for name, values := range got.header {
		s.record("client "+name, slices.Compact(values)) // a line that is repeated says nothing more
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.seen)
}

func gunzip(body string) string {
	r, err := gzip.NewReader(strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	text, err := io.ReadAll(r)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

type drawnRequest struct {
	method, target, body string
	headers              []string
}

func drawRequest(random *rand.Rand) (q drawnRequest) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	sometimes := func(name string, values ...string) {
		if random.IntN(4) == 0 {
			q.headers = append(q.headers, name, pick(values...))
		}
	}
	q.method = pick("GET", "GET", "GET", "GET", "GET", "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS")
	switch names := slices.Concat(slices.Sorted(maps.Keys(handlerPool(nil))), slices.Sorted(maps.Keys(nativePool))); random.IntN(8) {
	case 0:
		q.target = pick("/static/a.txt", "/static/a.txt", "/static/missing", "/static/docs/", "/static/docs", "/unrouted")
		sometimes("If-Modified-Since", lastModified)
	case 1:
		q.target = pick("/row/1", "/row/2", "/old/1")
	default:
		q.target = "/" + pick(names...) + "/1"
	}
	q.target += pick("", "", "?q=tea", "?q=a+b&page=2")
	if q.method == "POST" || q.method == "PUT" {
		contentType, body, _ := strings.Cut(pick(
			"application/x-www-form-urlencoded|name=tea",
			`application/json|{"name":"coffee"}`,
			`application/json|{"name":`,
			"multipart/form-data; boundary=b|--b\r\nContent-Disposition: form-data; name=\"name\"\r\n\r\nmilk\r\n--b--\r\n",
		), "|")
		q.body, q.headers = body, append(q.headers, "Content-Type", contentType)
	}
	sometimes("Cookie", "theme=dark")
	sometimes("Accept-Encoding", "gzip")
	sometimes("Accept-Language", "de", "fr")
	sometimes("Origin", "https://a.example", "https://b.example")
	return q
}

// listenOnPipes serves h over connections in memory, which a bubble can wait on.
func (a *app) listenOnPipes(h http.Handler) {
	l := &pipeListener{conns: make(chan net.Conn)}
	a.server = &httptest.Server{Listener: l, Config: &http.Server{Handler: h, ErrorLog: log.New(&a.log, "", 0)}}
	a.server.Start()
	a.client = &http.Client{
		Transport:     &http.Transport{DialContext: l.dial, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type pipeListener struct {
	conns chan net.Conn
	once  sync.Once
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	l.conns <- server
	return client, nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.conns) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 80} }
