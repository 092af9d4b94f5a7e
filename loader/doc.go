// Package loader caches the results of a Go function, such as a query by id,
// with all the protection that a pipeline gives a handler. It is for what is not
// an anonymous GET: logged-in pages, authentication, RPC methods, queue consumers.
//
// A [Loader] is a read-through cache over memory and Redis. It prevents stampedes
// (singleflight, across the fleet), remembers what does not exist (negative
// caching), batches misses, and keeps its loads behind a breaker (a bulkhead).
//
// A cached page or value that is built from a loader's values is invalidated with
// any of them, provided that its code passes on the context that it was given.
package loader
