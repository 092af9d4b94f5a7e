// Package httpguard mounts a pipeline on net/http's ServeMux, on chi, or around
// any http.Handler.
//
// Wrap each route's handler; with chi, use With, or Use inside a Group. Around a
// whole ServeMux, or through Use on a chi router, the pipeline runs before that
// router: it sees none of its path values, and takes unmatched requests too.
package httpguard

import (
	"context"
	"net/http"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/middleware"
)

// Middleware returns p as standard middleware. Put authentication before it.
func Middleware(p *middleware.Pipeline) func(http.Handler) http.Handler {
	pool := sync.Pool{New: func() any { return new(exchange) }}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			x := pool.Get().(*exchange)
			*x = exchange{next, w, r}
			p.Serve(x)
			*x = exchange{}
			pool.Put(x)
		})
	}
}

type exchange struct {
	next http.Handler
	w    http.ResponseWriter
	r    *http.Request
}

func (x *exchange) Request() *http.Request      { return x.r }
func (x *exchange) Writer() http.ResponseWriter { return x.w }
func (x *exchange) Route() string               { return x.r.Pattern }
func (x *exchange) PathNames() []string         { return nil }
func (x *exchange) Value(any) any               { return nil }
func (x *exchange) Next()                       { x.next.ServeHTTP(x.w, x.r) }
func (x *exchange) Forkable() bool              { return true }
func (x *exchange) Raise(error, func(int))      {} // handlers here return no errors

func (x *exchange) PathValue(name string) (string, bool) {
	value := x.r.PathValue(name)
	if value == "" {
		return "", strings.Contains(x.r.Pattern, "{"+name+"...}")
	}
	if x.r.URL.RawPath != "" && chi.RouteContext(x.r.Context()) != nil {
		value = adapter.Decode(x.r.URL, value)
	}
	return value, true
}

func (x *exchange) Run(call adapter.Call) adapter.Result {
	x.next.ServeHTTP(call.Writer, call.Request)
	return adapter.Result{}
}

func (x *exchange) Fork() adapter.Fork {
	f := &fork{next: x.next}
	if route := chi.RouteContext(x.r.Context()); route != nil {
		f.route = route.Clone() // chi pools it
	}
	return f
}

type fork struct {
	next    http.Handler
	route   *chi.Context
	pattern string
}

func (f *fork) Run(call adapter.Call) adapter.Result {
	r := call.Request
	if f.route != nil {
		// In place, for the pipeline to find the files of a form that the handler parses.
		*r = *r.WithContext(context.WithValue(r.Context(), chi.RouteCtxKey, f.route))
	}
	f.next.ServeHTTP(call.Writer, r)
	f.pattern = r.Pattern
	return adapter.Result{}
}

// Join tells outer middleware the route that a router inside the pipeline chose.
func (f *fork) Join(to adapter.Exchange) {
	r := to.Request()
	if r.Pattern != f.pattern && f.pattern != "" {
		r.Pattern = f.pattern
	}
	if f.route != nil {
		chi.RouteContext(r.Context()).RoutePatterns = f.route.RoutePatterns
	}
}
