package limiter_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	ulule "github.com/ulule/limiter/v3"

	"github.com/breakwater/breakwater/adapters/httpguard"
	"github.com/breakwater/breakwater/limiter"
	"github.com/breakwater/breakwater/middleware"
)

type hungStore struct{ ulule.Store }

func (hungStore) Get(ctx context.Context, _ string, _ ulule.Rate) (ulule.Context, error) {
	<-ctx.Done()
	return ulule.Context{}, ctx.Err()
}

func TestAHungStoreCostsTheBudgetAndShowsInStats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard, err := middleware.New(middleware.Config{Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		defer guard.Close()
		api, err := guard.Pipeline("api", middleware.Policy{Limits: []limiter.Rule{limiter.PerIP("4-H").Store(hungStore{})}})
		if err != nil {
			t.Fatal(err)
		}
		handler := httpguard.Middleware(api)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		down := func() bool { return guard.Stats().Pipelines[0].LimitStoreDown }

		start, downAtStart := time.Now(), down()
		var statuses []int
		for range 5 {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			statuses = append(statuses, w.Code)
		}
		if !slices.Equal(statuses, []int{200, 200, 200, 200, 429}) || time.Since(start) != 3*50*time.Millisecond {
			t.Errorf("got %v after %v, want four to pass and three to wait 50ms", statuses, time.Since(start))
		}
		if downAtStart || !down() {
			t.Errorf("LimitStoreDown was %t, and is %t", downAtStart, down())
		}
	})
}
