package existence

import (
	"slices"
	"sync/atomic"
)

const maxTombstones = 65536

// tombstones is the exact set of removed ids. Its buckets are copied on write,
// so has needs no lock. The other methods need Filter.mu.
type tombstones struct {
	buckets    [maxTombstones / 8]atomic.Pointer[[]tombstone]
	count      int
	overflowed bool // a removal found no room
}

type tombstone struct {
	hash   uint64
	id     string
	author author
}

func (s *tombstones) has(hash uint64, id string) bool {
	for _, t := range s.bucket(hash) {
		if t.hash == hash && t.id == id {
			return true
		}
	}
	return false
}

func (s *tombstones) hasHash(hash uint64) bool {
	return slices.ContainsFunc(s.bucket(hash), func(t tombstone) bool { return t.hash == hash })
}

func (s *tombstones) put(t tombstone) {
	switch {
	case s.has(t.hash, t.id):
	case s.count == maxTombstones:
		s.overflowed = true
	default:
		s.replace(t.hash, append(slices.Clip(s.bucket(t.hash)), t))
	}
}

// lift undoes the removals of a hash, but for those known to follow its addition.
func (s *tombstones) lift(hash uint64, addition author) {
	if s.hasHash(hash) {
		s.replace(hash, slices.DeleteFunc(slices.Clone(s.bucket(hash)), func(t tombstone) bool {
			return t.hash == hash && !t.author.follows(addition)
		}))
	}
}

func (s *tombstones) ids() []string {
	ids := make([]string, 0, s.count)
	for i := range uint64(len(s.buckets)) {
		for _, t := range s.bucket(i) {
			ids = append(ids, t.id)
		}
	}
	return ids
}

func (s *tombstones) bucket(hash uint64) []tombstone {
	if b := s.buckets[hash%uint64(len(s.buckets))].Load(); b != nil {
		return *b
	}
	return nil
}

func (s *tombstones) replace(hash uint64, bucket []tombstone) {
	s.count += len(bucket) - len(s.bucket(hash))
	s.buckets[hash%uint64(len(s.buckets))].Store(&bucket)
}
