package scenario

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

// request builds a request for do or start. Headers are names and values by turns.
func (a *app) request(method, target, body string, headers ...string) *http.Request {
	a.t.Helper()
	var content io.Reader
	if body != "" {
		content = strings.NewReader(body)
	}
	var r *http.Request
	var err error
	if a.server == nil {
		r = httptest.NewRequest(method, target, content)
	} else if r, err = http.NewRequest(method, a.server.URL+target, content); err != nil {
		a.t.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		if pair[0] == "Host" {
			r.Host = pair[1]
		} else {
			r.Header.Add(pair[0], pair[1])
		}
	}
	return r
}

func (a *app) get(target string, headers ...string) *reply {
	return a.do(a.request(http.MethodGet, target, "", headers...))
}

func (a *app) send(method, target, body string, headers ...string) *reply {
	return a.do(a.request(method, target, body, headers...))
}

// do sends a request and reads all of its answer.
func (a *app) do(r *http.Request) (got *reply) {
	got = &reply{t: a.t, asked: r.Method + " " + r.URL.RequestURI()}
	var response *http.Response
	if a.server == nil {
		defer func() { got.panicked = recover() }()
		w := httptest.NewRecorder()
		a.router.ServeHTTP(w, r)
		response = w.Result()
	} else if response, got.err = a.client.Do(r); got.err != nil {
		return got
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	got.status, got.header, got.body, got.trailer, got.err = response.StatusCode, response.Header, string(body), response.Trailer, err
	return got
}

// start is do in the background. Its result waits for the reply.
func (a *app) start(r *http.Request) (wait func() *reply) {
	var got *reply
	done := make(chan struct{})
	go func() {
		defer close(done)
		got = a.do(r)
	}()
	return func() *reply {
		<-done
		return got
	}
}

func (a *app) startGet(target string, headers ...string) (wait func() *reply) {
	return a.start(a.request(http.MethodGet, target, "", headers...))
}

// crowd starts n requests at once. Its result waits for their replies, in order.
func (a *app) crowd(n int, request func(i int) *http.Request) (wait func() []*reply) {
	waits := make([]func() *reply, n)
	for i := range waits {
		waits[i] = a.start(request(i))
	}
	return func() []*reply {
		replies := make([]*reply, n)
		for i, wait := range waits {
			replies[i] = wait()
		}
		return replies
	}
}

// crowdGet is crowd for n equal GETs.
func (a *app) crowdGet(n int, target string, headers ...string) (wait func() []*reply) {
	return a.crowd(n, func(int) *http.Request { return a.request(http.MethodGet, target, "", headers...) })
}

// A reply is what a client saw. Its want methods return it, so they chain.
type reply struct {
	t     *testing.T
	asked string

	status          int
	header, trailer http.Header
	body            string
	err             error // of the connection
	panicked        any   // in process: what no recovery middleware caught
}

func (r *reply) want(status int, body string) *reply {
	r.t.Helper()
	if r.wantStatus(status); r.status == status && r.body != body {
		r.t.Errorf("%s: body %.200q, want %.200q (Cache-Status %q)", r.asked, r.body, body, r.cacheStatus())
	}
	return r
}

func (r *reply) wantStatus(status int) *reply {
	r.t.Helper()
	switch {
	case r.err != nil || r.panicked != nil:
		r.t.Errorf("%s: error %v, panic %v; want status %d", r.asked, r.err, r.panicked, status)
	case r.status != status:
		r.t.Errorf("%s: status %d, want %d (Cache-Status %q, body %.200q)", r.asked, r.status, status, r.cacheStatus(), r.body)
	}
	return r
}

// wantHeader checks all the lines of a header; with no values, that it is absent.
func (r *reply) wantHeader(name string, values ...string) *reply {
	r.t.Helper()
	if got := r.header.Values(name); !slices.Equal(got, values) {
		r.t.Errorf("%s: %s is %q, want %q", r.asked, name, got, values)
	}
	return r
}

// wantCache checks that Cache-Status has a parameter, such as "hit", "stored",
// "collapsed" or "detail=stale".
func (r *reply) wantCache(parameter string) *reply {
	r.t.Helper()
	if !r.hasCache(parameter) {
		r.t.Errorf("%s: Cache-Status is %q, want %q in it", r.asked, r.cacheStatus(), parameter)
	}
	return r
}

func (r *reply) hasCache(parameter string) bool {
	return slices.Contains(strings.Split(r.cacheStatus(), "; "), parameter)
}

func (r *reply) cacheStatus() string { return strings.Join(r.header.Values("Cache-Status"), "; ") }
