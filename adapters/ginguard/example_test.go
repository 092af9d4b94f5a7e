package ginguard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/breakwater/breakwater/adapters/ginguard"
	"github.com/breakwater/breakwater/middleware"
)

func ExampleMiddleware() {
	guard, err := middleware.New(middleware.Config{})
	if err != nil {
		panic(err)
	}
	defer guard.Close()

	products, err := guard.Pipeline("products", middleware.Policy{
		Params: middleware.Params{Path: middleware.Rules{"id": middleware.Int(1, 1_000_000)}},
		Cache:  &middleware.Cache{TTL: 30 * time.Minute, Public: true},
	})
	if err != nil {
		panic(err)
	}

	router := gin.New()
	// Authentication goes first: a hit skips everything after the pipeline.
	group := router.Group("/products/:id", gin.BasicAuth(gin.Accounts{"ann": "secret"}), ginguard.Middleware(products))
	group.GET("", func(c *gin.Context) { c.JSON(http.StatusOK, gin.H{"id": c.Param("id")}) })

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
