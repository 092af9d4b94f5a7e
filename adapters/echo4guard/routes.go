package echo4guard

import (
	"slices"
	"sync/atomic"

	"github.com/labstack/echo/v4"
)

// routes tells a real route from the catch-alls that Echo adds for a group's
// middleware, which the context does not.
type routes struct{ table atomic.Pointer[routeTable] }

type routeTable struct {
	echo *echo.Echo
	// catchAlls has, for each path with a not-found route, the methods of its real ones.
	catchAlls map[string][]string
}

func (r *routes) matched(c echo.Context) bool {
	table := r.table.Load()
	if table == nil || table.echo != c.Echo() {
		table = newRouteTable(c.Echo())
		r.table.Store(table)
	}
	methods, catchAll := table.catchAlls[c.Path()]
	otherMethod := c.Get(echo.ContextKeyHeaderAllow) != nil // Echo responds by itself, with 405 or to OPTIONS
	return c.Path() != "" && !otherMethod && (!catchAll || slices.Contains(methods, c.Request().Method))
}

func newRouteTable(e *echo.Echo) *routeTable {
	all := e.Routes()
	for _, router := range e.Routers() {
		all = append(all, router.Routes()...)
	}
	table := &routeTable{echo: e, catchAlls: map[string][]string{}}
	for _, route := range all {
		if route.Method == echo.RouteNotFound {
			table.catchAlls[route.Path] = nil
		}
	}
	for _, route := range all {
		if methods, catchAll := table.catchAlls[route.Path]; catchAll {
			table.catchAlls[route.Path] = append(methods, route.Method)
		}
	}
	return table
}
