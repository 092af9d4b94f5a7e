// Package echo4guard mounts a pipeline on Echo v4.
//
// A read's handlers run on a copy of the echo.Context, which needs two of its
// private fields. If a version of Echo lacks them, or earlier middleware has
// wrapped the context and [MiddlewareWithContext] is not used, handlers run on
// the original, the request waits for them past the timeout, and the pipeline
// logs that once.
// The same goes for a request on which c.Set has stored something that holds the
// writer or the context, such as a session: see Policy.NoDetach.
//
// A returned *echo.HTTPError with 404 or 410 is rendered once by the
// HTTPErrorHandler and stored as a null entry. Other errors are returned, to
// every request that shared the load. One that carries no status counts as a
// failure, for which a stale entry or the fallback may answer, before the
// HTTPErrorHandler can make a 404 of it: give "not found" its status.
package echo4guard

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/middleware"
)

// Middleware returns p as Echo middleware. Put authentication before it.
// Requests that match no route pass through.
func Middleware(p *middleware.Pipeline) echo.MiddlewareFunc { return MiddlewareWithContext(p, nil) }

// MiddlewareWithContext is [Middleware] for an application whose earlier
// middleware wraps echo.Context in a type of its own. The wrap function returns
// a copy of original around plain, which has the same route and values.
func MiddlewareWithContext(p *middleware.Pipeline, wrap func(original, plain echo.Context) echo.Context) echo.MiddlewareFunc {
	m := &mount{pipeline: p, wrap: wrap}
	m.pool.New = func() any { return new(exchange) }
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error { return m.serve(c, next) }
	}
}

type mount struct {
	pipeline *middleware.Pipeline
	wrap     func(original, plain echo.Context) echo.Context
	routes   routes
	pool     sync.Pool
}

func (m *mount) serve(c echo.Context, next echo.HandlerFunc) error {
	if !m.routes.matched(c) {
		return next(c)
	}
	x := m.pool.Get().(*exchange)
	*x = exchange{mount: m, c: c, next: next}
	m.pipeline.Serve(x)
	err := x.err
	*x = exchange{}
	m.pool.Put(x)
	return err
}

type exchange struct {
	*mount
	c    echo.Context
	next echo.HandlerFunc
	err  error // to return
}

func (x *exchange) Request() *http.Request      { return x.c.Request() }
func (x *exchange) Writer() http.ResponseWriter { return x.c.Response() }
func (x *exchange) Route() string               { return x.c.Path() }
func (x *exchange) PathNames() []string         { return x.c.ParamNames() }
func (x *exchange) Next()                       { x.err = x.next(x.c) }

func (x *exchange) PathValue(name string) (string, bool) {
	return adapter.Decode(x.c.Request().URL, x.c.Param(name)), slices.Contains(x.c.ParamNames(), name)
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
	if u := call.Request.URL; u.RawQuery != c.Request().URL.RawQuery {
		defer showQuery(c, showQuery(c, u.Query()))
	}
	response := echo.NewResponse(call.Writer, c.Echo())
	c.SetResponse(response)
	c.SetRequest(call.Request)

	err := x.next(c)
	status := statusOf(err)
	if call.RenderNotFound && adapter.NotFound(status) && !response.Committed {
		c.Error(err)
		return adapter.Result{}
	}
	return adapter.Result{Err: err, Status: status}
}

// showQuery replaces the query that c has parsed, which SetRequest does not,
// and returns the old one. Otherwise a handler could read hidden parameters.
func showQuery(c echo.Context, query url.Values) (old url.Values) {
	parsed := c.QueryParams()
	old = maps.Clone(parsed)
	clear(parsed)
	maps.Copy(parsed, query)
	return old
}

// statusOf reads an error as Echo's own handler does, which unwraps nothing else.
func statusOf(err error) int {
	outer, ok := err.(*echo.HTTPError) //nolint:errorlint // see above
	if !ok {
		return 0
	}
	if inner, ok := outer.Internal.(*echo.HTTPError); ok { //nolint:errorlint // see above
		return inner.Code
	}
	return outer.Code
}

func (x *exchange) Raise(err error, answered func(status int)) {
	x.err = err
	if response := x.c.Response(); answered != nil {
		response.Before(func() { answered(response.Status) })
	}
}
