// Package catchall mounts one guarded handler on every path and method of a framework.
package catchall

import (
	"context"
	"net/http"
	"net/url"

	"github.com/gin-gonic/gin"
	echo4 "github.com/labstack/echo/v4"
	"github.com/labstack/echo/v5"

	"github.com/breakwater/breakwater/adapters/echo4guard"
	"github.com/breakwater/breakwater/adapters/echoguard"
	"github.com/breakwater/breakwater/adapters/ginguard"
	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/middleware"
)

// Mount returns handler behind the pipeline, through the named framework's adapter.
func Mount(framework string, p *middleware.Pipeline, handler http.Handler) http.Handler {
	switch framework {
	case "gin":
		return disguise(onGin(p, handler))
	case "echo":
		return disguise(onEcho(p, handler))
	case "echo4":
		return disguise(onEcho4(p, handler))
	}
	return httpguard.Middleware(p)(handler) // no ServeMux, which would clean paths
}

type originalKey struct{}

// disguise shows every request to the router as "GET /". Routers match only the
// methods that they were told of and have opinions on paths; a proxy has neither.
func disguise(router http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		root := r.WithContext(context.WithValue(r.Context(), originalKey{}, r))
		root.Method, root.URL = http.MethodGet, &url.URL{Path: "/"}
		router.ServeHTTP(w, root)
	})
}

func original(root *http.Request) *http.Request {
	return root.Context().Value(originalKey{}).(*http.Request)
}

func onGin(p *middleware.Pipeline, handler http.Handler) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	reveal := func(c *gin.Context) { c.Request = original(c.Request) }
	router.GET("/", reveal, ginguard.Middleware(p), gin.WrapH(handler))
	return router
}

func onEcho(p *middleware.Pipeline, handler http.Handler) http.Handler {
	router := echo.New()
	guarded := echoguard.Middleware(p)(func(c *echo.Context) error {
		handler.ServeHTTP(c.Response(), c.Request())
		return nil
	})
	router.GET("/", func(c *echo.Context) error {
		c.SetRequest(original(c.Request()))
		return guarded(c)
	})
	return router
}

func onEcho4(p *middleware.Pipeline, handler http.Handler) http.Handler {
	router := echo4.New()
	guarded := echo4guard.Middleware(p)(echo4.WrapHandler(handler))
	router.GET("/", func(c echo4.Context) error {
		c.SetRequest(original(c.Request()))
		return guarded(c)
	})
	return router
}
