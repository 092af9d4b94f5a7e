// Package redisbloom rejects requests for ids that do not exist, with a Bloom
// or cuckoo filter of the RedisBloom module in the guard's Redis. It suits a set
// that is too large to keep in every instance, or is shared with programs in
// other languages. Otherwise prefer package filter, which costs no call to Redis.
//
// Give a [Filter] to middleware.Exists or to a loader. It is asked only after a
// miss in memory, within the guard's RedisBudget. Call [Filter.Add] for every
// row that you insert: a row inserted without it stays hidden until the next rebuild.
//
// Every id passes while Redis, the module or the key is missing, and from the
// time that an addition may have been lost until the filter has been rebuilt.
// A restart or failover of Redis is such a time. [Filter.Stats] and the log say so.
package redisbloom
