package ratelimit

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the script
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/breakwater/breakwater/internal/link"
)

const (
	ledgerVersion = 1
	bucketSize    = 16 // windows in a Redis key
	idSize        = 12 // bytes of a client's digest in a record; claim.lua must agree
)

//go:embed claim.lua
var claimSource string

// ledger is one rule's counts in Redis. Clients are spread by digest over a fixed
// number of keys of a bounded size, so no flood makes it grow past them. A claim
// touches one key, and so one Cluster slot.
type ledger struct {
	client  redis.UniversalClient
	link    *link.Link
	script  *redis.Script
	prefix  string
	buckets uint64
}

// claim asks for quota.
type claim struct {
	who   identity
	quota quota
	need  int64 // for requests that are here
	want  int64 // counting those that are expected

	// The window as this instance knows it, in case Redis has missed or lost it.
	used, left int64
}

// grant answers a claim. Its size is zero only if the window is spent.
type grant struct {
	size int64
	used int64 // by the fleet, this grant included
	left int64 // milliseconds until the window ends
}

func newLedger(index int, rule Rule, o Options) *ledger {
	buckets := max(o.MaxKeys/bucketSize, 1)
	name := sha256.Sum256(fmt.Appendf(nil, "%q %d %d %q %d", o.Scope, index, rule.kind, rule.name, buckets))
	return &ledger{
		client:  o.Redis,
		link:    o.Link,
		script:  redis.NewScript(claimSource),
		prefix:  fmt.Sprintf("%slimit:%d:%x:", o.Prefix, ledgerVersion, name[:8]),
		buckets: uint64(buckets),
	}
}

func (l *ledger) claim(c claim, budget *link.Budget) (grant, error) {
	// The text may lie in memory that is reused once the request ends, which the
	// call can outlast.
	key, id := l.locate(c.who, c.quota)
	return link.Call(context.Background(), l.link, budget, func(ctx context.Context) (grant, error) {
		reply, err := l.script.Run(ctx, l.client, []string{key},
			id, c.quota.limit, c.quota.period, c.need, c.want, c.used, c.left).Int64Slice()
		if err != nil {
			return grant{}, fmt.Errorf("claiming quota: %w", err)
		}
		if len(reply) != 3 {
			return grant{}, fmt.Errorf("claiming quota: unexpected reply %v", reply)
		}
		return grant{size: reply[0], used: reply[1], left: reply[2]}, nil
	})
}

// locate returns the Redis key that holds a client's record, and the record's id.
func (l *ledger) locate(who identity, q quota) (key, id string) {
	text := make([]byte, 0, 128)
	text = binary.BigEndian.AppendUint64(text, uint64(q.period))
	text = binary.BigEndian.AppendUint64(text, uint64(who.addr))
	digest := sha256.Sum256(append(text, who.text...))
	bucket := binary.BigEndian.Uint64(digest[idSize:]) % l.buckets
	return l.prefix + strconv.FormatUint(bucket, 16), string(digest[:idSize])
}
