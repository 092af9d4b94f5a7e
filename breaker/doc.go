// Package breaker bounds the load on an origin: the handlers behind a pipeline
// and the database that they call. Cache hits never touch it.
//
// A call passes two checks. The gate limits how many handlers run at once, and
// optionally how many start per second; the excess waits in a queue of bounded
// length and time, first come first served. The circuit opens when too many of
// the last ten seconds' calls failed or timed out. It then refuses every call,
// those in the queue included, but for one probe after each pause. A probe that
// succeeds closes it.
//
// Refusals, 4xx answers and clients that leave are not failures. A cache key's
// failures count once in ten seconds, so one broken row cannot open the
// circuit. Nor can it keep the circuit open: the key that failed the last probe
// waits two pauses for its next, while any other key waits one.
//
// Give one [Breaker] to all the policies that share a database. Its limits hold
// for one process.
package breaker
