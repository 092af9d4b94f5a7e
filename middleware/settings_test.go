package middleware_test

import (
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/breakwater/breakwater/limiter"
	"github.com/breakwater/breakwater/middleware"
)

func TestWrongConfigNamesItsField(t *testing.T) {
	for _, c := range []struct {
		field  string
		config middleware.Config
	}{
		{"Name", middleware.Config{Redis: new(redis.Client)}},
		{"Name", middleware.Config{Name: "my shop"}},
		{"RedisBudget", middleware.Config{RedisBudget: 50}},
		{"Memory", middleware.Config{Memory: 64}},
		{"TrustedProxies[1]", middleware.Config{TrustedProxies: []string{"10.0.0.0/8", "10.0.0.0/33"}}},
		{"Credentials[0]", middleware.Config{Credentials: []string{"X-Session:"}}},
	} {
		guard, err := middleware.New(c.config)
		if err == nil {
			guard.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "Config."+c.field+": ") {
			t.Errorf("%s: got %v", c.field, err)
		}
	}
}

func TestWrongPolicyNamesItsField(t *testing.T) {
	guard := guardForSettings(t, middleware.Config{})
	cache := func(c middleware.Cache) middleware.Policy { return middleware.Policy{Cache: &c} }
	params := func(p middleware.Params) middleware.Policy { return middleware.Policy{Params: p} }
	for field, policy := range map[string]middleware.Policy{
		`Params.Path["id"]`:    params(middleware.Params{Path: middleware.Rules{"id": middleware.Int(9, 1)}}),
		`Params.Query["q"]`:    params(middleware.Params{Query: middleware.Rules{"q": middleware.Pattern("(")}}),
		`Params.Header["X-A"]`: params(middleware.Params{Header: middleware.Rules{"X-A": middleware.Validator("nonsense")}}),
		"Params.Body":          params(middleware.Params{Body: middleware.JSON[int]()}),
		"Limits[1]":            {Limits: []limiter.Rule{limiter.PerIP("1-S"), limiter.PerIP("100/s")}},
		"MissBudget[0]":        {MissBudget: []limiter.Rule{{}}},
		"MissBudget":           {MissBudget: []limiter.Rule{limiter.PerIP("1-S")}},
		"Exists":               {Exists: middleware.Exists("id", nil)},
		"MaxRequestBody":       {MaxRequestBody: -1},
		"Cache.TTL":            cache(middleware.Cache{TTL: 30}),
		"Cache.StaleIfError":   cache(middleware.Cache{StaleIfError: math.MaxInt64}),
		"Cache.Jitter":         cache(middleware.Cache{Jitter: 10}),
		"Cache.Tags[0]":        cache(middleware.Cache{Tags: []string{"product:{id"}}),
		"Cache.Headers[0]":     cache(middleware.Cache{Headers: []string{"A, B"}}),
		"Cache.MaxBody":        cache(middleware.Cache{MaxBody: 1 << 30}),
		"Cache.Public":         cache(middleware.Cache{Public: true, Partition: func(*http.Request) string { return "" }}),
		"Cache.Query": {
			Params: middleware.Params{Query: middleware.Rules{"page": middleware.Int(1, 9)}},
			Cache:  &middleware.Cache{TTL: time.Minute, Query: []string{"q"}},
		},
	} {
		if _, err := guard.Pipeline("products", policy); err == nil || !strings.Contains(err.Error(), `"products": Policy.`+field+": ") {
			t.Errorf("%s: got %v", field, err)
		}
	}
}

func TestPipelineNamesAreValidAndUnique(t *testing.T) {
	guard := guardForSettings(t, middleware.Config{})
	if _, err := guard.Pipeline("products", middleware.Policy{}); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"products": "exists already", "": "not a valid name", "a b": "not a valid name"} {
		if _, err := guard.Pipeline(name, middleware.Policy{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestNilRedisClientMeansNoRedis(t *testing.T) {
	var client *redis.Client
	if state := guardForSettings(t, middleware.Config{Redis: client}).Stats().Redis; state != "none" {
		t.Errorf("Redis is %q", state)
	}
}

func guardForSettings(t *testing.T, config middleware.Config) *middleware.Guard {
	t.Helper()
	config.Memory = 8 << 20
	guard, err := middleware.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { guard.Close() })
	return guard
}
