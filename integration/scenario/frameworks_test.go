package scenario

import (
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	echo4 "github.com/labstack/echo/v4"
	"github.com/labstack/echo/v5"
)

var frameworks = []string{"gin", "echo", "echo4", "mux", "chi"}

// A router is a framework, as far as scenarios need one.
type router struct {
	http.Handler
	// handle adds a route for every method.
	handle func(path string, layers []layer, h http.Handler)
	// use adds middleware to the whole router. Call it before handle.
	use func(layer)
}

// colons writes a ServeMux pattern for Gin and Echo.
func colons(path string) string { return strings.NewReplacer("{", ":", "}", "").Replace(path) }

// forms returns one framework's form of each layer.
func forms[M any](layers []layer, form func(layer) M) (all []M) {
	for _, l := range layers {
		all = append(all, form(l))
	}
	return all
}

func newRouter(framework string) router {
	switch framework {
	case "gin":
		return ginRouter()
	case "echo":
		return echoRouter()
	case "echo4":
		return echo4Router()
	case "chi":
		return chiRouter()
	}
	return muxRouter()
}

func ginRouter() router {
	e := gin.New()
	e.UseRawPath = true // as the others route
	return router{e, func(path string, layers []layer, h http.Handler) {
		e.Any(colons(path), append(forms(layers, func(l layer) gin.HandlerFunc { return l.gin }), func(c *gin.Context) {
			r := c.Request.Clone(c.Request.Context())
			for _, p := range c.Params {
				r.SetPathValue(p.Key, p.Value)
			}
			h.ServeHTTP(c.Writer, r)
		})...)
	}, func(l layer) { e.Use(l.gin) }}
}

func echoRouter() router {
	e := echo.New()
	e.Logger = slog.New(slog.DiscardHandler)
	return router{e, func(path string, layers []layer, h http.Handler) {
		e.Any(colons(path), func(c *echo.Context) error {
			r := c.Request().Clone(c.Request().Context())
			for _, p := range c.PathValues() {
				r.SetPathValue(p.Name, p.Value)
			}
			h.ServeHTTP(c.Response(), r)
			return nil
		}, forms(layers, func(l layer) echo.MiddlewareFunc { return l.echo })...)
	}, func(l layer) { e.Use(l.echo) }}
}

func echo4Router() router {
	e := echo4.New()
	e.Logger.SetOutput(new(logBuffer))
	return router{e, func(path string, layers []layer, h http.Handler) {
		e.Any(colons(path), func(c echo4.Context) error {
			r := c.Request().Clone(c.Request().Context())
			for _, name := range c.ParamNames() {
				r.SetPathValue(name, c.Param(name))
			}
			h.ServeHTTP(c.Response(), r)
			return nil
		}, forms(layers, func(l layer) echo4.MiddlewareFunc { return l.echo4 })...)
	}, func(l layer) { e.Use(l.echo4) }}
}

// chiRouter uses middleware on a group, where it runs after routing.
func chiRouter() router {
	m := chi.NewRouter()
	group := m.Group(nil)
	return router{m, func(path string, layers []layer, h http.Handler) {
		group.With(forms(layers, func(l layer) func(http.Handler) http.Handler { return l.http })...).Handle(path, h)
	}, func(l layer) { group.Use(l.http) }}
}

// muxRouter puts what is used on the whole router around each route, since a
// ServeMux has no middleware of its own.
func muxRouter() router {
	m := http.NewServeMux()
	var used []layer
	return router{m, func(path string, layers []layer, h http.Handler) {
		for _, l := range slices.Backward(slices.Concat(used, layers)) {
			h = l.http(h)
		}
		m.Handle(path, h)
	}, func(l layer) { used = append(used, l) }}
}
