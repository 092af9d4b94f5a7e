package scenario

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/breakwater/breakwater/middleware"
)

// An origin is a route's handler, and the record of its runs.
type origin struct {
	t        *testing.T
	name     string
	pipeline *middleware.Pipeline
	handler  http.HandlerFunc

	mu                    sync.Mutex // guards the rest
	started, active, most int
}

type runKey struct{}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	o.started++
	o.active++
	o.most = max(o.most, o.active)
	n := o.started
	o.mu.Unlock()
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.active--
	}()
	o.handler(w, r.WithContext(context.WithValue(r.Context(), runKey{}, n)))
}

// run tells a handler which of its runs this is, from 1.
func run(r *http.Request) int { return r.Context().Value(runKey{}).(int) }

func (o *origin) runs() int    { return o.read(&o.started) }
func (o *origin) running() int { return o.read(&o.active) }

// peak is the most runs that were ever under way at once.
func (o *origin) peak() int { return o.read(&o.most) }

func (o *origin) read(count *int) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return *count
}

func (o *origin) wantRuns(want int) {
	o.t.Helper()
	if got := o.runs(); got != want {
		o.t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

// counting answers "v1" on its first run, "v2" on its second, and so on.
func counting(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "v%d", run(r)) }

// A barrier holds handlers until the scenario opens it, or ends.
type barrier struct {
	opened chan struct{}
	open   func()
}

func newBarrier(t *testing.T) *barrier {
	b := &barrier{opened: make(chan struct{})}
	b.open = sync.OnceFunc(func() { close(b.opened) })
	t.Cleanup(b.open)
	return b
}

// wait ignores the request's context, as a stuck database driver would.
func (b *barrier) wait() { <-b.opened }

// before returns h behind the barrier.
func (b *barrier) before(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		b.wait()
		h(w, r)
	}
}
