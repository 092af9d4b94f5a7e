package ratelimit

import (
	"context"
	"time"

	ulule "github.com/ulule/limiter/v3"
)

// The bounded table serves as a store of ulule/limiter. Limiter.Take calls the
// methods underneath these, which need no string key and no reading of the clock.
var _ ulule.Store = (*localStore)(nil)

// Get counts one request.
func (l *localStore) Get(ctx context.Context, key string, rate ulule.Rate) (ulule.Context, error) {
	return l.Increment(ctx, key, 1, rate)
}

// Increment counts n requests if all of them fit.
func (l *localStore) Increment(_ context.Context, key string, n int64, rate ulule.Rate) (ulule.Context, error) {
	return l.take(identity{text: key}, quotaOf(rate), time.Now().UnixMilli(), n).context(), nil
}

// Peek reports the state of key and counts nothing.
func (l *localStore) Peek(_ context.Context, key string, rate ulule.Rate) (ulule.Context, error) {
	return l.peek(identity{text: key}, quotaOf(rate), time.Now().UnixMilli()).context(), nil
}

// Reset ends the window of key.
func (l *localStore) Reset(ctx context.Context, key string, rate ulule.Rate) (ulule.Context, error) {
	l.reset(identity{text: key}, quotaOf(rate))
	return l.Peek(ctx, key, rate)
}

func (v Verdict) context() ulule.Context {
	return ulule.Context{Limit: v.Limit, Remaining: v.Remaining, Reset: (v.ResetMillis + 999) / 1000, Reached: !v.Allowed}
}
