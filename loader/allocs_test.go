//go:build !race

// The race detector empties pools at random.

package loader_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/breakwater/breakwater/loader"
	"github.com/breakwater/breakwater/middleware"
)

func TestAHitAllocatesNothing(t *testing.T) {
	c, _ := gin.CreateTestContext(httptest.NewRecorder())
	c.Request = httptest.NewRequest(http.MethodGet, "/", nil)
	readOnly := constant[string]([]string{"a"})
	readOnly.ReadOnly = true
	for _, ctx := range []context.Context{t.Context(), c} {
		wantNoAllocs(ctx, t, constant[int64](product{Name: "Anchor"}), 1<<40)
		wantNoAllocs(ctx, t, constant[[16]byte](product{}), [16]byte{1})
		wantNoAllocs(ctx, t, constant[label](product{}), label{"a", "b"})
		wantNoAllocs(ctx, t, readOnly, "key")
	}
}

func wantNoAllocs[K comparable, V any](ctx context.Context, t *testing.T, c loader.Config[K, V], key K) {
	t.Helper()
	l := must(loader.New(newGuard(t, middleware.Config{}), "value", c))
	must(l.Get(ctx, key))
	if n := testing.AllocsPerRun(200, func() { must(l.Get(ctx, key)) }); n != 0 {
		t.Errorf("%v allocations for a key of type %T under %T", n, key, ctx)
	}
}
