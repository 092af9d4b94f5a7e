package scenario

import (
	"context"
	"io"
	"net/http"

	gincors "github.com/gin-contrib/cors"
	gingzip "github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	chicors "github.com/go-chi/cors"
	echo4 "github.com/labstack/echo/v4"
	echo4middleware "github.com/labstack/echo/v4/middleware"
	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/breakwater/breakwater/adapters/echo4guard"
	"github.com/breakwater/breakwater/adapters/echoguard"
	"github.com/breakwater/breakwater/adapters/ginguard"
	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/middleware"
)

// A layer is one piece of middleware in each framework's own terms.
type layer struct {
	gin   gin.HandlerFunc
	echo  echo.MiddlewareFunc
	echo4 echo4.MiddlewareFunc
	http  func(http.Handler) http.Handler
}

func guarded(p *middleware.Pipeline) layer {
	return layer{ginguard.Middleware(p), echoguard.Middleware(p), echo4guard.Middleware(p), httpguard.Middleware(p)}
}

func gzipLayer() layer {
	return layer{gingzip.Gzip(gingzip.BestSpeed), echomiddleware.Gzip(), echo4middleware.Gzip(), chimiddleware.Compress(1)}
}

func corsLayer(origins ...string) layer {
	return layer{
		gincors.New(gincors.Config{AllowOrigins: origins}),
		echomiddleware.CORS(origins...),
		echo4middleware.CORSWithConfig(echo4middleware.CORSConfig{AllowOrigins: origins}),
		chicors.Handler(chicors.Options{AllowedOrigins: origins}),
	}
}

// recoveryLayer answers a panic with 500.
func recoveryLayer() layer {
	return layer{gin.RecoveryWithWriter(io.Discard), echomiddleware.Recover(), echo4middleware.Recover(), func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			chimiddleware.Recoverer(next).ServeHTTP(w, chimiddleware.WithLogEntry(r, quietEntry{}))
		})
	}}
}

// quietEntry keeps chi's Recoverer from printing stacks.
type quietEntry struct{ chimiddleware.LogEntry }

func (quietEntry) Panic(any, []byte) {}

// around is middleware that works on the writer and request that it is given.
// The chain ends there unless it calls next.
func around(f func(w http.ResponseWriter, r *http.Request, next func())) layer {
	return layer{
		gin: func(c *gin.Context) {
			went := false
			if f(c.Writer, c.Request, func() { went = true; c.Next() }); !went {
				c.Abort()
			}
		},
		echo: func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) (err error) {
				f(c.Response(), c.Request(), func() { err = next(c) })
				return err
			}
		},
		echo4: func(next echo4.HandlerFunc) echo4.HandlerFunc {
			return func(c echo4.Context) (err error) {
				f(c.Response(), c.Request(), func() { err = next(c) })
				return err
			}
		},
		http: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				f(w, r, func() { next.ServeHTTP(w, r) })
			})
		},
	}
}

// before is middleware that calls f and goes on.
func before(f http.HandlerFunc) layer {
	return around(func(w http.ResponseWriter, r *http.Request, next func()) {
		f(w, r)
		next()
	})
}

// authLayer stores a request header as the user, the way each framework does:
// with c.Set, or in the request's context. userOf reads it.
func authLayer(header string) layer {
	return layer{
		gin: func(c *gin.Context) { c.Set("user", c.GetHeader(header)) },
		echo: func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
				c.Set("user", c.Request().Header.Get(header))
				return next(c)
			}
		},
		echo4: func(next echo4.HandlerFunc) echo4.HandlerFunc {
			return func(c echo4.Context) error {
				c.Set("user", c.Request().Header.Get(header))
				return next(c)
			}
		},
		http: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ctx := context.WithValue(r.Context(), "user", r.Header.Get(header)) //nolint:revive,staticcheck // the key that c.Set uses
				next.ServeHTTP(w, r.WithContext(ctx))
			})
		},
	}
}

// userOf suits Cache.Partition and limiter.PerUser.
func userOf(r *http.Request) string {
	user, _ := r.Context().Value("user").(string)
	return user
}
