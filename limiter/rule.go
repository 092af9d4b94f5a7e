package limiter

import (
	"net/http"

	"github.com/breakwater/breakwater/internal/ratelimit"
)

// Rule is one rate limit. It is an immutable description: each pipeline that is
// given a Rule keeps counts of its own.
type Rule ratelimit.Rule

// PerIP limits each client address; for IPv6, each /64. The address is that of
// the connection's peer or, if that is a trusted proxy, the last one in
// X-Forwarded-For that is not. Peers without an IP address share one count.
func PerIP(rate string) Rule { return Rule(ratelimit.PerIP(rate)) }

// PerHeader limits each value of a request header, such as an API key. A request
// without the header is counted by its client address. For Authorization, the
// scheme is ignored.
//
// A client can invent values: check them before the pipeline, or add [PerIP].
func PerHeader(name, rate string) Rule { return Rule(ratelimit.PerHeader(name, rate)) }

// PerUser limits each result of user. A request for which it returns "" is
// counted by its client address.
//
// The function must be safe for concurrent use. The context of its request also
// finds, by Value, what earlier middleware stored with Gin's or Echo's c.Set.
func PerUser(user func(*http.Request) string, rate string) Rule {
	return Rule(ratelimit.PerUser(user, rate))
}

// PerParam limits each value of a path or query parameter, whoever asks for it.
// Values are compared in the canonical form that the policy's validation gives
// them. A request without the parameter is counted by its client address.
func PerParam(name, rate string) Rule { return Rule(ratelimit.PerParam(name, rate)) }

// PerRoute limits each route pattern, for all clients together.
func PerRoute(rate string) Rule { return Rule(ratelimit.PerRoute(rate)) }

// Shared returns a copy of r that counts across all instances, through Redis.
// They must list the policy's rules in the same order.
//
// While Redis answers within the request's budget, the fleet passes no more
// than the limit in a window. A limit of up to 100 is exact, and costs a call
// to Redis for each request that passes. Under a larger one, a busy instance
// takes quota in batches, of about a second's demand and at most a quarter of
// what is left; a client may then be refused by one instance while another
// still holds some. An instance that has refused a client does not call Redis
// for it again until the window ends.
//
// Batches save calls for busy keys, such as a route; a key that gets only a few
// requests a second still costs a call for most of them.
//
// Without Redis, or while it is away, each instance applies the whole limit by
// itself.
func (r Rule) Shared() Rule { return Rule(ratelimit.Rule(r).Shared()) }

// RateFrom returns a copy of r that asks rate for the rate of each request, to
// give each plan its own. The result "" means the rule's own rate. So does a
// malformed result, the first of which is logged. A client whose limit changes
// keeps its count; each period has a count of its own.
//
// The function is called like that of [PerUser].
func (r Rule) RateFrom(rate func(*http.Request) string) Rule {
	return Rule(ratelimit.Rule(r).RateFrom(rate))
}
