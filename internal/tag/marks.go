package tag

import (
	"sync"
	"sync/atomic"
	"unsafe"
)

// Marks records, in fixed memory, the count at which each tag was last
// invalidated. What it has no room for it overstates: it can call a valid
// entry invalid, never the reverse. Reading takes no lock.
type Marks struct {
	mu      sync.Mutex // serialises writers
	all     atomic.Uint64
	buckets []bucket
}

// A bucket holds its most recently invalidated tags exactly. Its floor is the
// highest mark that it has pushed out, and stands in for every other tag.
type bucket struct {
	tags  [7]atomic.Uint64
	floor atomic.Uint64
	marks [7]atomic.Uint64
	_     uint64
}

// NewMarks returns a table of about size bytes, which holds size/18 tags.
func NewMarks(size int) *Marks {
	return &Marks{buckets: make([]bucket, max(1, size/int(unsafe.Sizeof(bucket{}))))}
}

// Latest returns the highest count at which any of tags may have been invalidated.
func (m *Marks) Latest(tags []Tag) uint64 {
	latest := m.all.Load()
	for _, t := range tags {
		latest = max(latest, m.bucket(t).mark(t))
	}
	return latest
}

// Set records that tags were invalidated at count. Marks never go down.
func (m *Marks) Set(tags []Tag, count uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range tags {
		m.bucket(t).set(t, count)
	}
}

// SetAll records that every tag was invalidated at count.
func (m *Marks) SetAll(count uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.all.Store(max(count, m.all.Load()))
}

func (m *Marks) bucket(t Tag) *bucket {
	return &m.buckets[(uint64(t)>>32)*uint64(len(m.buckets))>>32]
}

func (b *bucket) mark(t Tag) uint64 {
	for i := range b.tags {
		if b.tags[i].Load() == uint64(t) {
			return b.marks[i].Load()
		}
	}
	return b.floor.Load()
}

func (b *bucket) set(t Tag, count uint64) {
	oldest := 0
	for i := range b.tags {
		if b.tags[i].Load() == uint64(t) {
			b.marks[i].Store(max(count, b.marks[i].Load()))
			return
		}
		if b.marks[i].Load() < b.marks[oldest].Load() {
			oldest = i
		}
	}
	// The floor rises before the old tag goes, and the mark before the new tag
	// appears, so a reader that races this sees too high a count at worst.
	floor := max(b.floor.Load(), b.marks[oldest].Load())
	b.floor.Store(floor)
	b.marks[oldest].Store(max(count, floor))
	b.tags[oldest].Store(uint64(t))
}
