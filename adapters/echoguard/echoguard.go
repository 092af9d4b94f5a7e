// Package echoguard mounts a pipeline on Echo v5.
//
// A read's handlers run on a copy of the echo.Context, which needs some of its
// private fields. If a version of Echo lacks them, handlers run on the original,
// the request waits for them past the timeout, and the pipeline logs that once.
// The same goes for a request on which c.Set has stored something that holds the
// writer or the context, such as a session: see Policy.NoDetach.
//
// A returned error that carries 404 or 410 is rendered once by the
// HTTPErrorHandler and stored as a null entry. Other errors are returned, to
// every request that shared the load. One that carries no status counts as a
// failure, for which a stale entry or the fallback may answer, before the
// HTTPErrorHandler can make a 404 of it: give "not found" its status.
package echoguard

import (
	"net/http"
	"sync"

	"github.com/labstack/echo/v5"

	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/middleware"
)

// Middleware returns p as Echo middleware. Put authentication before it.
// Requests that match no route pass through.
func Middleware(p *middleware.Pipeline) echo.MiddlewareFunc {
	pool := sync.Pool{New: func() any { return new(exchange) }}
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			if !matched(c) {
				return next(c)
			}
			x := pool.Get().(*exchange)
			*x = exchange{c: c, next: next}
			p.Serve(x)
			err := x.err
			*x = exchange{}
			pool.Put(x)
			return err
		}
	}
}

func matched(c *echo.Context) bool {
	route := routeOf(c)
	return route != nil && route.Method != echo.RouteNotFound &&
		route.Name != echo.NotFoundRouteName && route.Name != echo.MethodNotAllowedRouteName
}

type exchange struct {
	c    *echo.Context
	next echo.HandlerFunc
	err  error // to return
}

func (x *exchange) Request() *http.Request      { return x.c.Request() }
func (x *exchange) Writer() http.ResponseWriter { return x.c.Response() }
func (x *exchange) Route() string               { return x.c.Path() }
func (x *exchange) Next()                       { x.err = x.next(x.c) }

func (x *exchange) PathValue(name string) (string, bool) {
	value, ok := x.c.PathValues().Get(name)
	return adapter.Decode(x.c.Request().URL, value), ok
}

func (x *exchange) PathNames() (names []string) {
	for _, p := range x.c.PathValues() {
		names = append(names, p.Name)
	}
	return names
}

func (x *exchange) Value(key any) any {
	if name, ok := key.(string); ok {
		return x.c.Get(name)
	}
	return nil
}

func (x *exchange) Run(call adapter.Call) adapter.Result {
	c := x.c
	defer c.SetResponse(c.Response())
	defer c.SetRequest(c.Request())
	response := echo.NewResponse(call.Writer, c.Logger())
	c.SetResponse(response)
	c.SetRequest(call.Request)

	err := x.next(c)
	status := echo.StatusCode(err)
	if call.RenderNotFound && adapter.NotFound(status) && !response.Committed {
		c.SetResponse(response) // inner middleware may have left its own, closed
		c.Echo().HTTPErrorHandler(c, err)
		return adapter.Result{}
	}
	return adapter.Result{Err: err, Status: status}
}

func (x *exchange) Raise(err error, answered func(status int)) {
	x.err = err
	if response, _ := echo.UnwrapResponse(x.c.Response()); response != nil && answered != nil {
		response.Before(func() { answered(response.Status) })
	}
}
