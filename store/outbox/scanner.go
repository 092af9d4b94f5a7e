package outbox

import (
	"context"
	"math"
)

const (
	pagesPerScan = 8
	maxSeenWords = 1 << 17 // of 64 ids each; older rows than these wait for Redis
	top          = math.MaxInt64
)

// A scanner finds each row of the outbox once, without writing to it. It is
// how an instance follows the table when it cannot follow Redis.
//
// New rows are at the top of the table. A row that commits late is further
// down, so the pages that a scan has to spare go to a sweep of the whole table.
type scanner struct {
	// The rows met during this sweep and the last. Older ones have been deleted.
	seen, seenBefore idSet

	unread []int64 // ids below which there may be more new rows, highest last
	sweep  int64   // the id that the sweep has come down to
}

type readFunc func(ctx context.Context, before int64) ([]row, error)

func newScanner() *scanner { return &scanner{seen: idSet{}, sweep: top} }

// scan hands apply the rows that it has not met before, and reports whether more are waiting.
func (s *scanner) scan(ctx context.Context, read readFunc, apply func([]row)) (more bool, err error) {
	if n := len(s.unread); n == 0 || s.unread[n-1] != top {
		s.unread = append(s.unread, top)
	}
	for range pagesPerScan {
		last := len(s.unread) - 1
		before := s.sweep
		if last >= 0 {
			before = s.unread[last]
		}
		rows, err := read(ctx, before)
		if err != nil {
			return false, err
		}
		unseen := s.unseen(rows)
		apply(unseen)
		more = len(unseen) > 0

		bottom := len(rows) < batchSize || len(s.seen) >= maxSeenWords
		switch {
		case bottom && (last < 0 || before == top):
			*s = scanner{seen: idSet{}, seenBefore: s.seen, sweep: top}
			return false, nil
		case last < 0:
			s.sweep = rows[len(rows)-1].id
		case more && !bottom:
			s.unread[last] = rows[len(rows)-1].id
		default:
			s.unread = s.unread[:last]
		}
	}
	return more || len(s.unread) > 0, nil
}

// unseen returns the rows that it has not been given before.
func (s *scanner) unseen(rows []row) (unseen []row) {
	for _, r := range rows {
		if !s.seen.has(r.id) && !s.seenBefore.has(r.id) {
			unseen = append(unseen, r)
		}
		s.seen.add(r.id)
	}
	return unseen
}

// An idSet is a sparse bitmap.
type idSet map[int64]uint64

func (s idSet) has(id int64) bool { return s[id>>6]&(1<<(id&63)) != 0 }
func (s idSet) add(id int64)      { s[id>>6] |= 1 << (id & 63) }
