// Package chain stores entries in tiers: a lock-free table of hot entries,
// freecache, the user's own tier and Redis. Every tier is checked for
// invalidation when it is read, so none is relied on to delete anything.
package chain

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/tag"
	"github.com/breakwater/breakwater/store"
)

// Tier names where an entry was found.
type Tier uint8

// The tiers, nearest first.
const (
	None Tier = iota
	Hot
	Warm
	Custom
	Redis
	NumTiers
)

func (t Tier) String() string {
	return [NumTiers]string{"", "hot", "memory", "custom", "redis"}[t]
}

const (
	// Together these bound the null entries that an instance keeps outside itself.
	nullsPerSecond = 100
	maxNullTime    = time.Minute

	writeTimeout = link.Budget(time.Second) // no request waits for a write
)

// Chain is memory and the tiers behind it.
type Chain struct {
	*Memory
	// Fleet is nil without Redis.
	Fleet *fleet.Fleet

	prefix  string
	remotes []remote
	nulls   *rate.Limiter
	// self is the epoch of stamps that count in our own ticks, which is all we
	// have without the fleet. No other process accepts them.
	self uint64
}

type remote struct {
	store.Tier
	name Tier
	link *link.Link
}

// New returns a chain whose keys outside the process start with prefix. The
// custom tier and the fleet may be nil.
func New(m *Memory, prefix string, custom store.Tier, customLink *link.Link, f *fleet.Fleet) *Chain {
	c := &Chain{
		Memory: m,
		Fleet:  f,
		prefix: prefix,
		nulls:  rate.NewLimiter(nullsPerSecond, nullsPerSecond),
		self:   rand.Uint64() | 1<<63,
	}
	if custom != nil {
		c.remotes = append(c.remotes, remote{custom, Custom, customLink})
	}
	if f != nil {
		c.remotes = append(c.remotes, remote{redisTier{f.Redis}, Redis, f.Link})
	}
	return c
}

// Shared reports whether entries with these tags go through Redis just now.
func (c *Chain) Shared(tags []tag.Tag) bool { return c.Fleet != nil && c.Fleet.Usable(tags) }

// Stamp returns the stamp for a load that starts now, at the tick, without a lease.
func (c *Chain) Stamp(tick Tick, tags []tag.Tag) fleet.Stamp {
	if c.Shared(tags) {
		return c.Fleet.Position()
	}
	return fleet.Stamp{Epoch: c.self, Count: uint64(tick)}
}

// Fetch asks the tiers outside the process for the named entry, which carries
// at least these tags. It stops at one that needs no refresh yet, and otherwise
// returns the freshest.
func (c *Chain) Fetch(budget *link.Budget, name string, tags []tag.Tag, now int64) Found {
	var best Found
	for _, r := range c.remotes {
		if r.name == Redis && !c.Shared(tags) {
			continue
		}
		value, _ := link.Call(r.link, budget, func(ctx context.Context) ([]byte, error) {
			value, err := r.Get(ctx, c.prefix+name)
			if errors.Is(err, store.ErrMiss) {
				return nil, nil
			}
			return value, err
		})
		e, err := entry.Open(value)
		if err != nil || now >= e.Keep || !c.valid(e) || best.Entry != nil && best.Fresh >= e.Fresh {
			continue
		}
		if best = (Found{Entry: e, Tier: r.name}); now < e.Refresh {
			break
		}
	}
	return best
}

// Share writes an entry to the tiers outside the process.
func (c *Chain) Share(name string, e *entry.Entry, now int64) (written bool) {
	if len(c.remotes) == 0 || !c.valid(e) || e.Null && !c.nulls.Allow() {
		return false
	}
	lifetime := time.Duration(max(e.Keep-now, 1)) * time.Millisecond
	if e.Null {
		lifetime = min(lifetime, maxNullTime)
	}
	c.write(name, e.Seal(), lifetime, e.Stamp.Epoch != c.self)
	return true
}

// Retract overwrites the named entry outside the process with a value that
// reads as a miss and soon expires.
func (c *Chain) Retract(name string) { c.write(name, []byte{0}, time.Second, c.Shared(nil)) }

func (c *Chain) write(name string, value []byte, lifetime time.Duration, toRedis bool) {
	// Redis goes first: other instances are waiting there, and the user's tier may be slow.
	for _, r := range slices.Backward(c.remotes) {
		if r.name == Redis && !toRedis {
			continue
		}
		budget := writeTimeout
		// A lost write costs a load elsewhere, and the link logs a store that stays away.
		_, _ = link.Call(r.link, &budget, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, r.Set(ctx, c.prefix+name, value, lifetime)
		})
	}
}

func (c *Chain) valid(e *entry.Entry) bool {
	if e.Stamp.Epoch == c.self {
		tick := Tick(e.Stamp.Count)
		return c.Current(tick, e.Tags) && !c.Doubted(tick)
	}
	return c.Fleet != nil && c.Fleet.Valid(e.Stamp, e.Tags)
}

type redisTier struct{ client redis.UniversalClient }

func (t redisTier) Get(ctx context.Context, key string) ([]byte, error) {
	value, err := t.client.Get(ctx, key).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, store.ErrMiss
	}
	return value, err
}

func (t redisTier) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return t.client.Set(ctx, key, value, ttl).Err()
}
