package main

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	gincache "github.com/chenyahui/gin-cache"
	"github.com/chenyahui/gin-cache/persist"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/gin-gonic/gin"
	redis8 "github.com/go-redis/redis/v8"
	"github.com/redis/go-redis/v9"

	"github.com/breakwater/breakwater/adapters/ginguard"
	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/store/filter"
)

const (
	ourName      = "breakwater"
	plainName    = "cache-aside"
	ginCacheName = "gin-cache"
	fixedPrefix  = "cap-"
)

// A system is one way to put a cache in front of the origin. Each says in
// Cache-Status whether a response was a hit.
type system struct {
	name string
	// mount builds the handlers of one instance.
	mount func(context.Context, *instance) (gin.HandlersChain, error)
}

var systems = []system{
	{ourName, mountBreakwater},
	{ginCacheName, mountGinCache},
	{plainName, mountCacheAside},
}

// limiterSystems add the other ways to bound a database that thrashes.
var limiterSystems = append(slices.Clip(systems), system{"failsafe-go", mountAdaptiveLimiter}, fixedCap(10), fixedCap(14), fixedCap(18))

func fixedCap(slots int) system {
	return system{fmt.Sprint(fixedPrefix, slots), func(ctx context.Context, in *instance) (gin.HandlersChain, error) {
		return mountGuarded(ctx, in, breaker.Config{MaxConcurrent: slots})
	}}
}

// mountAdaptiveLimiter puts failsafe-go's limiter, with the queue that its manual suggests, behind gin-cache.
func mountAdaptiveLimiter(ctx context.Context, in *instance) (gin.HandlersChain, error) {
	limiter := adaptivelimiter.NewBuilder[struct{}]().WithQueueing(2, 3).Build()
	handlers, err := mountGinCache(ctx, in)
	return slices.Insert(handlers, 1, func(c *gin.Context) {
		permit, err := limiter.AcquirePermitWithMaxWait(c.Request.Context(), time.Second)
		if err != nil {
			c.AbortWithStatus(http.StatusServiceUnavailable)
			return
		}
		defer permit.Record()
		c.Next()
	}), err
}

func mountBreakwater(ctx context.Context, in *instance) (gin.HandlersChain, error) {
	if use := in.scenario.postgres; use != nil {
		return mountGuarded(ctx, in, breaker.Config{FleetMaxConcurrent: use.fleetCap})
	}
	return mountGuarded(ctx, in, breaker.Config{MaxConcurrent: poolSize})
}

func mountGuarded(ctx context.Context, in *instance, limits breaker.Config) (gin.HandlersChain, error) {
	guard, err := in.newGuard()
	if err != nil {
		return nil, err
	}
	// The filter is exactly full, which is when it lets most through.
	ids, err := guard.Filter("products", filter.Config{Scan: in.db.ids, Capacity: in.db.rows})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if err := ids.Wait(ctx); err != nil {
		return nil, fmt.Errorf("filling the filter: %w", err)
	}
	gate, err := breaker.New(limits)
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
	return gin.HandlersChain{ginguard.Middleware(p), in.show}, nil
}

func mountGinCache(_ context.Context, in *instance) (gin.HandlersChain, error) {
	client := redis8.NewUniversalClient(&redis8.UniversalOptions{
		Addrs: []string{in.redisAddr}, MasterName: in.masterName(),
		PoolSize: redisPool, MaxRetries: -1,
		DialTimeout: redisTimeout, ReadTimeout: redisTimeout, PoolTimeout: redisTimeout,
	})
	in.own(client)
	cache := gincache.Cache(persist.NewRedisStore(client.(*redis8.Client)), in.scenario.ttl,
		gincache.WithCacheStrategyByRequest(func(c *gin.Context) (bool, gincache.Strategy) {
			c.Header("Cache-Status", "gin-cache; hit") // until it turns out otherwise
			return true, gincache.Strategy{CacheKey: c.Request.RequestURI, CacheDuration: in.lifetime(c)}
		}),
		gincache.WithOnMissCache(func(c *gin.Context) { c.Header("Cache-Status", "gin-cache; fwd=miss") }),
		gincache.WithDiscardHeaders([]string{"Cache-Status"}),
	)
	return gin.HandlersChain{cache, in.show}, nil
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
		status, body := in.query(c)
		if status == http.StatusOK {
			client.Set(ctx, key, body, in.lifetime(c)) // a failure costs only a later miss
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
