package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/viccon/sturdyc"

	"github.com/breakwater/breakwater/adapters/ginguard"
	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/loader"
	"github.com/breakwater/breakwater/middleware"
)

const (
	pageSize     = 10
	uncachedName = "no-cache"
)

// pageSystems serve logged-in users a page of products, which no cache of responses may share.
var pageSystems = []system{
	{ourName, mountLoader},
	{"sturdyc", mountSturdyc},
	{plainName, mountPageAside},
	{uncachedName, func(_ context.Context, in *instance) (gin.HandlersChain, error) {
		return gin.HandlersChain{in.page(in.names)}, nil
	}},
}

// page shows the product asked for, and nine others.
func (in *instance) page(names func(context.Context, []string) (map[string]string, error)) gin.HandlerFunc {
	return func(c *gin.Context) {
		first, err := strconv.Atoi(c.Param("id"))
		ids := make([]string, pageSize)
		for i := range ids {
			ids[i] = strconv.Itoa(1 + (first-1+i)%in.scenario.products)
		}
		found, errNames := names(c.Request.Context(), ids)
		body := fmt.Appendf(nil, `{"id":%d,"names":"`, first)
		for _, id := range ids {
			if found[id] == "" {
				err = errors.New("a product is missing")
			}
			body = append(body, found[id]...)
		}
		if err != nil || errNames != nil {
			c.Data(http.StatusInternalServerError, "application/json", []byte(`{"error":"database"}`))
			return
		}
		c.Data(http.StatusOK, "application/json", append(body, `"}`...))
	}
}

// names is one query, however many products it reads.
func (in *instance) names(ctx context.Context, ids []string) (map[string]string, error) {
	delay := in.origin.enter(0)
	defer in.origin.leave(nil)
	return in.db.names(ctx, ids, delay)
}

func mountLoader(_ context.Context, in *instance) (gin.HandlersChain, error) {
	guard, err := in.newGuard()
	if err != nil {
		return nil, err
	}
	gate := new(breaker.Breaker)
	products, err := loader.New(guard, "product", loader.Config[string, string]{LoadMany: in.names, TTL: in.scenario.ttl, Breaker: gate})
	if err != nil {
		return nil, err
	}
	p, err := guard.Pipeline("pages", middleware.Policy{Cache: &middleware.Cache{TTL: in.scenario.ttl}, Breaker: gate})
	if err != nil {
		return nil, err
	}
	return gin.HandlersChain{ginguard.Middleware(p), in.page(products.GetMany)}, nil
}

// mountSturdyc caches in memory alone, so Redis is nothing to it.
func mountSturdyc(_ context.Context, in *instance) (gin.HandlersChain, error) {
	const shards, evictPercent = 64, 10
	cache := sturdyc.New[string](10*rows, shards, in.scenario.ttl, evictPercent, sturdyc.WithNoContinuousEvictions())
	key := cache.BatchKeyFn("product")
	return gin.HandlersChain{in.page(func(ctx context.Context, ids []string) (map[string]string, error) {
		return cache.GetOrFetchBatch(ctx, ids, key, in.names)
	})}, nil
}

func mountPageAside(_ context.Context, in *instance) (gin.HandlersChain, error) {
	client := in.redisClient()
	return gin.HandlersChain{in.page(func(ctx context.Context, ids []string) (map[string]string, error) {
		found, cached := map[string]string{}, client.MGet(ctx, ids...).Val()
		var absent []string
		for i, id := range ids {
			if i < len(cached) && cached[i] != nil {
				found[id], _ = cached[i].(string)
			} else {
				absent = append(absent, id)
			}
		}
		if len(absent) == 0 {
			return found, nil
		}
		loaded, err := in.names(ctx, absent)
		writes := client.Pipeline()
		for id, name := range loaded {
			found[id] = name
			writes.Set(ctx, id, name, time.Hour)
		}
		_, _ = writes.Exec(ctx) // a failure costs only a later miss
		return found, err
	})}, nil
}
