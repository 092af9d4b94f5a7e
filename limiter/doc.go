// Package limiter describes the rate limits of a policy.
//
// # Rates
//
// A rate is a count and a period: "100-S", "100-M", "100-H" and "100-D" as in
// ulule/limiter, or "5-10s" with any Go duration of a millisecond or more. A
// malformed rule is reported when its pipeline is built.
//
// By default a client's window is fixed, and opens with its first request, so up to
// twice the limit can pass in a short time around the end of one;
// [Rule.Sliding] prevents that. Refused requests do not count, and do not
// prolong the window.
//
// # Several rules
//
// A request must pass every rule of its policy. One that is refused uses the
// quota of none, so a client that is over its own limit cannot drain a limit
// that it shares with others.
//
// # Memory
//
// Each rule keeps a fixed number of counts, 65,536. When there are
// more clients, those that have used the smallest part of their limit are
// forgotten first, and those that have reached it last.
package limiter
