// Package store lets you add a tier of your own to the cache.
//
// The built-in chain is a table of hot entries, then freecache, then Redis. It
// is internal, and package middleware configures it. A [Tier] is an extra step
// between memory and Redis, given as middleware.Config.Tier. Package
// [github.com/breakwater/breakwater/store/gocache] makes one of a gocache.
//
// An entry carries its own deadlines, and its validity is checked each time it
// is read. Nothing relies on deletes, so a tier may drop an entry early or keep
// it late.
package store
