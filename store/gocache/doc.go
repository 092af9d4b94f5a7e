// Package gocache lets a cache, chain or store of github.com/eko/gocache serve
// as a [store.Tier]. It does not import gocache: [Cache] names the methods that
// it needs, and the caller hands over gocache's expiration option.
//
//	chain := cache.NewChain[any](cache.New[any](first), cache.New[any](second))
//	guard, err := middleware.New(middleware.Config{
//		Name: "shop",
//		Tier: gocache.New(chain, store.WithExpiration), // gocache's package store
//	})
package gocache
