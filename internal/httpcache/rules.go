// Package httpcache decides what a shared cache may do with an answer, by RFC
// 9111 and RFC 5861 and a policy's defaults.
package httpcache

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/reason"
)

// minValidatorTime is the least that an expired entry is kept for revalidation.
const minValidatorTime = time.Minute

// Rules are a policy's settings, with the defaults applied. Zero means none.
type Rules struct {
	TTL, NullTTL         time.Duration
	Jitter               float64
	StaleWhileRevalidate time.Duration
	// StaleIfError is nil for one more lifetime.
	StaleIfError *time.Duration
	EarlyRefresh bool
	// Partitioned says that each user has entries of their own.
	Partitioned bool
}

// Personal names why an answer is only for the request that caused it, if it is.
func (r *Rules) Personal(h http.Header) reason.Reason {
	switch d := parseDirectives(h["Cache-Control"]); {
	case len(h["Set-Cookie"]) > 0:
		return reason.SetCookie
	case d.noStore:
		return reason.NoStore
	case d.private && !r.Partitioned:
		return reason.Private
	case Lists(h["Vary"], "*"):
		return reason.Vary
	}
	return ""
}

// Answer is what Judge needs to know of one.
type Answer struct {
	Status int
	Header http.Header
	Null   bool
	// Asked and Received are when the origin was called and when it had answered.
	Asked, Received time.Time
}

// Verdict is how long, and for whom, an answer that is not personal holds.
type Verdict struct {
	// Reusable is false for a status that only its own request may have.
	Reusable bool
	// Storable says that the answer is of use after this moment.
	Storable bool
	// Momentary says that the origin gave it no time of freshness at all.
	Momentary  bool
	NeverStale bool
	entry.Deadlines
}

// Judge works out an answer's deadlines.
func (r *Rules) Judge(a Answer) Verdict {
	d := parseDirectives(a.Header["Cache-Control"])
	stated := statedLifetime(d, a)
	if !reusable(a, d, stated.value) {
		return Verdict{}
	}

	// The policy's TTL runs from now; the origin's own, from the answer's birth.
	born := a.Received.Add(-initialAge(a))
	start, lifetime, spread := born, stated.value, -rand.Float64()
	if !stated.stated {
		start, lifetime, spread = a.Received, r.TTL, 2*rand.Float64()-1
		if a.Null {
			lifetime = r.NullTTL
		}
	}
	fresh := start.Add(lifetime + time.Duration(spread*r.Jitter*float64(lifetime)))

	v := Verdict{Reusable: true, Momentary: stated.stated && !fresh.After(a.Received)}
	forbidden := a.Null || d.noCache || d.mustRevalidate
	// s-maxage forbids stale answers too, but beside a stale directive it is
	// plainly not meant to. An answer without a lifetime gets none of the policy's.
	var revalidate, ifError time.Duration
	if !forbidden && !d.sharedMaxAge.stated && lifetime > 0 {
		revalidate, ifError = r.StaleWhileRevalidate, lifetime
		if r.StaleIfError != nil {
			ifError = *r.StaleIfError
		}
	}
	if !forbidden {
		revalidate, ifError = d.staleWhileRevalidate.or(revalidate), d.staleIfError.or(ifError)
	}
	v.NeverStale = forbidden || d.sharedMaxAge.stated && revalidate == 0 && ifError == 0

	keep := fresh.Add(max(revalidate, ifError))
	if hasValidator(a.Header) && !a.Null && (stated.stated || lifetime > 0) {
		keep = later(keep, later(fresh, a.Received).Add(max(lifetime, minValidatorTime)))
	}
	v.Storable = keep.After(a.Received)
	v.Deadlines = entry.Deadlines{
		Born:       born.UnixMilli(),
		Refresh:    fresh.Add(-r.refreshLead(a, fresh)).UnixMilli(),
		Fresh:      fresh.UnixMilli(),
		Revalidate: fresh.Add(revalidate).UnixMilli(),
		IfError:    fresh.Add(ifError).UnixMilli(),
		Keep:       keep.UnixMilli(),
	}
	return v
}

// refreshLead is how long before expiry a hot entry reloads: a tenth of its
// life, or enough for a few loads, but at most half.
func (r *Rules) refreshLead(a Answer, fresh time.Time) time.Duration {
	left := fresh.Sub(a.Received)
	if !r.EarlyRefresh || a.Null || left <= 0 {
		return 0
	}
	return min(max(left/10, 3*a.Received.Sub(a.Asked)+250*time.Millisecond), left/2)
}

// reusable wants a stated lifetime of any status that is not cacheable by default.
// "max-age=0" on a 403 or a 302 is no leave to give it to anyone else.
func reusable(a Answer, d directives, stated time.Duration) bool {
	switch a.Status {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent,
		http.StatusMovedPermanently, http.StatusPermanentRedirect, http.StatusNotFound, http.StatusGone:
		return true
	case http.StatusPartialContent, http.StatusNotModified,
		http.StatusPreconditionFailed, http.StatusRequestedRangeNotSatisfiable:
		return false // these answer the request's conditions, not its URL
	}
	unknown := d.mustUnderstand && http.StatusText(a.Status) == ""
	return (stated > 0 || a.Null) && !unknown && a.Status >= 200 && a.Status < 500
}

// statedLifetime follows RFC 9111 §4.2.1. A malformed Expires is in the past.
func statedLifetime(d directives, a Answer) optional {
	switch {
	case d.noCache:
		return optional{stated: true}
	case d.sharedMaxAge.stated:
		return d.sharedMaxAge
	case d.maxAge.stated:
		return d.maxAge
	case len(a.Header["Expires"]) == 0:
		return optional{}
	}
	expires, ok := parseDate(a.Header["Expires"])
	if !ok {
		return optional{stated: true}
	}
	date, ok := parseDate(a.Header["Date"])
	if !ok {
		date = a.Received
	}
	return optional{min(max(expires.Sub(date), 0), maxSeconds*time.Second), true}
}

// initialAge follows RFC 9111 §4.2.3, but forgives the second that Date drops.
func initialAge(a Answer) time.Duration {
	var age time.Duration
	if stated := parseAge(a.Header["Age"]); stated.stated {
		age = stated.value + a.Received.Sub(a.Asked)
	}
	if date, ok := parseDate(a.Header["Date"]); ok {
		age = max(age, min(a.Received.Sub(date.Add(time.Second)), maxSeconds*time.Second))
	}
	return age
}

func hasValidator(h http.Header) bool { return h.Get("Etag") != "" || h.Get("Last-Modified") != "" }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
