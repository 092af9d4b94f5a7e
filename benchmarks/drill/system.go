package main

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/http"

	gincache "github.com/chenyahui/gin-cache"
	"github.com/chenyahui/gin-cache/persist"
	"github.com/gin-gonic/gin"
	redis8 "github.com/go-redis/redis/v8"
	"github.com/redis/go-redis/v9"

	"github.com/breakwater/breakwater/adapters/ginguard"
	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/store/filter"
)

const (
	ourName   = "breakwater"
	plainName = "cache-aside"
)

// A system is one way to put a cache in front of the origin. Each says in
// Cache-Status whether an answer was a hit.
type system struct {
	name string
	// mount builds the handlers of one instance.
	mount func(context.Context, *instance) (gin.HandlersChain, error)
}

var systems = []system{
	{ourName, mountBreakwater},
	{"gin-cache", mountGinCache},
	{plainName, mountCacheAside},
}

func mountBreakwater(ctx context.Context, in *instance) (gin.HandlersChain, error) {
	guard, err := middleware.New(middleware.Config{Name: "drill", Redis: in.redisClient(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	in.own(guard)
	// The filter is exactly full, which is when it lets most through.
	ids, err := guard.Filter("products", filter.Config{Scan: in.origin.db.ids, Capacity: in.origin.db.rows})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if err := ids.Wait(ctx); err != nil {
		return nil, fmt.Errorf("filling the filter: %w", err)
	}
	gate, err := breaker.New(breaker.Config{MaxConcurrent: poolSize, MaxQueue: 4 * poolSize})
	if err != nil {
		return nil, err
	}
	p, err := guard.Pipeline("products", middleware.Policy{
		Params:  middleware.Params{Path: middleware.Rules{"id": middleware.Int(1, math.MaxInt64)}},
		Exists:  middleware.Exists("id", ids),
		Cache:   &middleware.Cache{TTL: in.scenario.ttl, StaleWhileRevalidate: in.scenario.staleWhileRevalidate},
		Breaker: gate,
	})
	if err != nil {
		return nil, err
	}
	return gin.HandlersChain{ginguard.Middleware(p), in.origin.show}, nil
}

func mountGinCache(_ context.Context, in *instance) (gin.HandlersChain, error) {
	client := redis8.NewClient(&redis8.Options{
		Addr: in.redisAddr, PoolSize: redisPool, MaxRetries: -1,
		DialTimeout: redisTimeout, ReadTimeout: redisTimeout, PoolTimeout: redisTimeout,
	})
	in.own(client)
	cache := gincache.Cache(persist.NewRedisStore(client), in.scenario.ttl,
		gincache.WithCacheStrategyByRequest(func(c *gin.Context) (bool, gincache.Strategy) {
			c.Header("Cache-Status", "gin-cache; hit") // until it turns out otherwise
			return true, gincache.Strategy{CacheKey: c.Request.RequestURI, CacheDuration: in.origin.lifetime(in.scenario.ttl)}
		}),
		gincache.WithOnMissCache(func(c *gin.Context) { c.Header("Cache-Status", "gin-cache; fwd=miss") }),
		gincache.WithDiscardHeaders([]string{"Cache-Status"}),
	)
	return gin.HandlersChain{cache, in.origin.show}, nil
}

func mountCacheAside(_ context.Context, in *instance) (gin.HandlersChain, error) {
	client := in.redisClient()
	return gin.HandlersChain{func(c *gin.Context) {
		ctx, key := c.Request.Context(), "product:"+c.Param("id")
		if body, err := client.Get(ctx, key).Bytes(); err == nil {
			c.Header("Cache-Status", "cache-aside; hit")
			c.Data(http.StatusOK, "application/json", body)
			return
		}
		status, body := in.origin.query(c)
		if status == http.StatusOK {
			client.Set(ctx, key, body, in.origin.lifetime(in.scenario.ttl)) // a failure costs only a later miss
		}
		c.Header("Cache-Status", "cache-aside; fwd=miss")
		c.Data(status, "application/json", body)
	}}, nil
}

// quietLibraries keeps Gin's banner and go-redis's dial errors out of the progress lines.
func quietLibraries() {
	gin.SetMode(gin.ReleaseMode)
	redis.SetLogger(silence{})
	redis8.SetLogger(silence{})
}

type silence struct{}

func (silence) Printf(context.Context, string, ...any) {}
