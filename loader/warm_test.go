package loader_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/breakwater/breakwater/loader"
	"github.com/breakwater/breakwater/middleware"
)

func TestStatsHaveTheProgressOfWarm(t *testing.T) {
	bubble(t, func(t *testing.T, guard *middleware.Guard, _ *database) {
		var seen []string
		products := must(loader.New(guard, "product", config{TTL: time.Hour, MaxBatch: 2,
			LoadMany: func(_ context.Context, keys []int64) (map[int64]product, error) {
				if seen = append(seen, fmt.Sprintf("%+v", guard.Stats().Warmups)); slices.Contains(keys, 3) {
					return nil, errDown
				}
				return nil, nil
			},
		}))
		if err := products.Warm(t.Context(), ids(1, 5)); !errors.Is(err, errDown) {
			t.Errorf("got %v", err)
		}
		want := []string{
			"[{Total:5 Done:0 Failed:0 Failures:[]}]",
			"[{Total:5 Done:2 Failed:0 Failures:[]}]",
			"[{Total:5 Done:4 Failed:2 Failures:[]}]",
		}
		if after := guard.Stats().Warmups; !slices.Equal(seen, want) || len(after) != 0 {
			t.Errorf("the loads saw %q, and %v is left", seen, after)
		}
	})
}
