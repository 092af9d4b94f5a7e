package echo4guard_test

import (
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/breakwater/breakwater/adapters/echo4guard"
	breakwater "github.com/breakwater/breakwater/middleware"
)

// Echo has a package named middleware too, so import this one under an alias:
//
//	breakwater "github.com/breakwater/breakwater/middleware"
func ExampleMiddleware() {
	guard, err := breakwater.New(breakwater.Config{})
	if err != nil {
		panic(err)
	}
	defer guard.Close()

	products, err := guard.Pipeline("products", breakwater.Policy{
		Params: breakwater.Params{Path: breakwater.Rules{"id": breakwater.Int(1, 1_000_000)}},
		Cache:  &breakwater.Cache{TTL: 30 * time.Minute, Public: true},
	})
	if err != nil {
		panic(err)
	}

	auth := middleware.BasicAuth(func(user, password string, _ echo.Context) (bool, error) {
		return user == "ann" && subtle.ConstantTimeCompare([]byte(password), []byte("secret")) == 1, nil
	})
	router := echo.New()
	// Authentication goes first: a hit skips everything after the pipeline.
	group := router.Group("/products/:id", auth, echo4guard.Middleware(products))
	group.GET("", func(c echo.Context) error { return c.JSON(http.StatusOK, map[string]string{"id": c.Param("id")}) })

	for _, password := range []string{"secret", "secret", "guess"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/products/42", nil)
		r.SetBasicAuth("ann", password)
		router.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header()["Cache-Status"])
	}
	// Output:
	// 200 [Breakwater; fwd=miss; stored]
	// 200 [Breakwater; hit]
	// 401 []
}
