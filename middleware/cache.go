package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/breakwater/breakwater/internal/cachekey"
	"github.com/breakwater/breakwater/internal/httpcache"
)

// Cache says what a pipeline stores, for how long, and under which key. A
// handler's own Cache-Control or Expires wins over the times given here.
type Cache struct {
	// TTL is how long a 200, 203, 204, 301 or 308 stays fresh. Default: only
	// answers that state their own freshness are stored.
	TTL time.Duration
	// NullTTL is how long a 404 or 410 does. Default 60 s, or TTL if that is shorter.
	// Negative: none.
	NullTTL time.Duration
	// Jitter spreads expiry over this fraction of the lifetime: either way from
	// TTL and NullTTL, and downward from a handler's own. Default 0.1.
	// Negative: none.
	Jitter float64
	// StaleWhileRevalidate is how long an expired entry is served while it
	// reloads in the background. Default: not at all.
	StaleWhileRevalidate time.Duration
	// StaleIfError is how long an expired entry stands in for an origin that
	// fails or is refused. Default: one more lifetime.
	// Negative: none.
	StaleIfError time.Duration
	// NoEarlyRefresh stops hot entries from reloading shortly before they expire.
	NoEarlyRefresh bool
	// Strict is for stock and balances: nothing is stored, and a request shares
	// only a load that starts after it arrived. The times above are ignored.
	Strict bool

	// Tags are carried by every entry and invalidated by every write. "{id}"
	// stands for a path or query parameter in its canonical form; a tag is left
	// out on routes that lack its parameter. Handlers add more with the Cache-Tag
	// response header.
	Tags []string

	// Query lists the query parameters that count in the key. The others are
	// hidden from the handler. Default: all count. An empty list hides all.
	Query []string
	// Cookies lists the cookies that count in the key. The others are hidden from
	// the handler, and no longer make a request bypass. An empty list hides all.
	Cookies []string
	// Headers lists request headers that count in the key.
	Headers []string
	// IgnoreHost makes all host names share their entries.
	IgnoreHost bool

	// Public says that answers are the same for every user, so requests with
	// credentials share them instead of bypassing the cache.
	Public bool
	// Partition gives each user, or tenant, entries of their own; "" bypasses.
	// Its request's context also finds what Gin's or Echo's c.Set stored.
	Partition func(*http.Request) string
	// Skip makes the requests for which it returns true bypass the cache. It is
	// called like Partition.
	Skip func(*http.Request) bool
	// ReadOnlyPOST treats POST as a read, keyed by a digest of its body, as for a search.
	ReadOnlyPOST bool
	// NotFound recognises the 2xx answers that mean "not found", which then become
	// null entries like a 404. It must not change its arguments.
	NotFound func(status int, header http.Header, body []byte) bool

	// MaxBody is the largest body that is stored, in bytes. Larger ones pass
	// through. Default 1 MiB; at most an eighth of Config.Memory.
	MaxBody int
}

const (
	defaultNullTTL = time.Minute
	defaultJitter  = 0.1
	maxLifetime    = 10 * 365 * 24 * time.Hour
)

// caching is a Cache made ready for requests.
type caching struct {
	Cache
	rules       httpcache.Rules
	key         cachekey.Spec
	tags        []template
	credentials []string
}

func (c Cache) compile(p *Pipeline) (*caching, error) {
	c.MaxBody = cmp.Or(c.MaxBody, defaultMaxBody)
	if err := c.check(p); err != nil {
		return nil, err
	}
	headers, err := headerNames(c.Headers)
	if err != nil {
		return nil, fmt.Errorf("Headers%w", err)
	}
	tags, err := parseTemplates(c.Tags)
	if err != nil {
		return nil, fmt.Errorf("Tags%w", err)
	}
	credentials := append([]string{"Authorization", "X-Api-Key", "X-Auth-Token"}, p.guard.config.Credentials...)
	if c.Cookies == nil {
		credentials = append(credentials, "Cookie")
	}
	return &caching{
		Cache: c,
		rules: c.rules(),
		key: cachekey.Spec{
			Pipeline:   p.name,
			IgnoreHost: c.IgnoreHost,
			Query:      slices.Clone(c.Query),
			Cookies:    slices.Clone(c.Cookies),
			Headers:    headers,
		},
		tags:        tags,
		credentials: credentials,
	}, nil
}

func (c Cache) check(p *Pipeline) error {
	for field, d := range map[string]time.Duration{
		"TTL": c.TTL, "NullTTL": c.NullTTL, "StaleWhileRevalidate": c.StaleWhileRevalidate, "StaleIfError": c.StaleIfError,
	} {
		if d > 0 && d < time.Millisecond || d > maxLifetime {
			return fmt.Errorf("%s: %v is out of range; give from 1ms to ten years, with its unit, such as 30*time.Second", field, d)
		}
	}
	switch {
	case !(c.Jitter < 1):
		return fmt.Errorf("Jitter: %v is not a fraction below 1; for ±10%% give 0.1", c.Jitter)
	case c.Public && c.Partition != nil:
		return errors.New("Public: contradicts Partition; keep the one that says who may share an answer")
	case c.MaxBody < 0 || c.MaxBody > p.guard.config.Memory/8:
		return fmt.Errorf("MaxBody: %d is out of range; give at most an eighth of Config.Memory, or raise that", c.MaxBody)
	}
	for _, name := range p.params.QueryNames() {
		if c.Query != nil && !slices.Contains(c.Query, name) {
			return fmt.Errorf("Query: %q has a rule in Params.Query but would be hidden from the handler; list it here", name)
		}
	}
	return nil
}

func (c Cache) rules() httpcache.Rules {
	if c.Strict { // the times only mark the answers that could be shared
		return httpcache.Rules{TTL: time.Hour, NullTTL: time.Hour, Partitioned: c.Partition != nil}
	}
	rules := httpcache.Rules{
		TTL:                  max(c.TTL, 0),
		NullTTL:              max(cmp.Or(c.NullTTL, min(c.TTL, defaultNullTTL)), 0),
		Jitter:               max(cmp.Or(c.Jitter, defaultJitter), 0),
		StaleWhileRevalidate: max(c.StaleWhileRevalidate, 0),
		EarlyRefresh:         !c.NoEarlyRefresh,
		Partitioned:          c.Partition != nil,
	}
	if c.StaleIfError != 0 {
		rules.StaleIfError = new(max(c.StaleIfError, 0))
	}
	return rules
}
