package tracing

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/breakwater/breakwater/loader"
	"github.com/breakwater/breakwater/middleware"
)

func TestALoaderAddsAnEventForEachKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, middleware.Config{}, true, hourly(), second)
		products, err := loader.New(a.guard, "product", loader.Config[int, string]{
			TTL: time.Hour,
			LoadMany: func(ctx context.Context, _ []int) (map[int]string, error) {
				a.within(ctx, "query", func(context.Context) { second() })
				return map[int]string{1: "anchor", 2: "buoy"}, nil
			},
		})
		must(t, err)
		must(t, products.Warm(t.Context(), []int{1}))
		a.within(t.Context(), "call", func(ctx context.Context) {
			_, err = products.GetMany(ctx, []int{1, 2})
			must(t, err)
		})
		synctest.Wait()

		events := a.find("call").Events()
		if len(events) != 2 {
			t.Fatalf("the events are %v", events)
		}
		for i, outcome := range []string{"hit", "miss"} {
			var values []string
			for _, attribute := range events[i].Attributes {
				values = append(values, attribute.Value.AsString())
			}
			if got := strings.Join(values, " "); !strings.Contains(got, outcome) || !strings.Contains(got, fmt.Sprint("product:", i+1)) {
				t.Errorf("event %d says %q", i, got)
			}
		}
		if a.find("call", "breakwater.load", "query") == nil {
			t.Error("the query is not inside a load of the call's")
		}
	})
}
