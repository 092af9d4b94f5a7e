package chain

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/coocood/freecache"

	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/tag"
)

// Shares of the configured memory, in 32nds.
const (
	entriesShare  = 25
	overflowShare = 2
	nullsShare    = 3
	marksShare    = 2
)

// Memory is the part of the chain inside this process. Null entries have a
// table of their own, so that a flood of missing ids evicts only its kind.
type Memory struct {
	Clock

	size           int
	seed           maphash.Seed
	entries, nulls *table
	// overflow takes what entries evicts, if it is small enough, and a hit moves it back.
	overflow *freecache.Cache
	seconds  seconds

	// mu serialises writers, which keep a key in one place. Hits never wait for it.
	mu      sync.Mutex
	scratch Scratch
	hand    int // the slot at which takeExtensions goes on
}

// seconds is freecache's clock, which spares every hit a second look at the
// time. It lags by up to a second; the deadlines that count are in the entry.
type seconds struct{ atomic.Uint32 }

func (s *seconds) Now() uint32 { return s.Load() }

// NewMemory returns tables that take about size bytes in all. Call Sweep every second.
func NewMemory(size int, now int64) *Memory {
	m := &Memory{size: size, seed: maphash.MakeSeed()}
	m.marks = tag.NewMarks(size / 32 * marksShare)
	m.entries = newTable(size/32*entriesShare, m.demote)
	m.nulls = newTable(size/32*nullsShare, func(*item) {})
	m.seconds.Store(uint32(now / 1000))
	m.overflow = freecache.NewCacheCustomTimer(size/32*overflowShare, &m.seconds)
	return m
}

// hash is odd, since the index and the ghosts take zero for none.
func (m *Memory) hash(key []byte) uint32 { return uint32(maphash.Bytes(m.seed, key)) | 1 }

// Found is the outcome of a lookup. Entry is nil on a miss.
type Found struct {
	// Entry may be in the Scratch. In tier Hot its Body is not, and never changes.
	*entry.Entry
	Tier Tier
	// MaybeStale says that an invalidation of the entry may have been lost.
	MaybeStale bool
	// Hot says that the key is under steady traffic.
	Hot bool
	// Decoded, if not nil, is where a Typed entry's value may be kept for later
	// hits. It ends with the entry.
	Decoded *atomic.Value
}

// Scratch is where Get decodes an entry. The entry lasts until its next use.
type Scratch struct {
	buffer []byte
	entry  entry.Entry
	dice   uint64
}

// roll returns 32 bits that are random enough for sampling, in a few cycles.
func (s *Scratch) roll() uint32 {
	if s.dice == 0 {
		s.dice = rand.Uint64()
	}
	s.dice = s.dice*6364136223846793005 + 1442695040888963407 // Knuth's MMIX generator
	return uint32(s.dice >> 32)
}

// Get returns the key's entry, fresh or not, unless it was invalidated.
func (m *Memory) Get(key []byte, now int64, s *Scratch) Found {
	hash, t := m.hash(key), m.entries
	it, slot := t.get(hash, key)
	if it == nil {
		if it, slot = m.nulls.get(hash, key); it != nil {
			t = m.nulls
		} else if tick, ok := s.read(m.overflow, key); ok {
			return m.checkOverflow(key, tick, now, s)
		} else if it, slot = t.get(hash, key); it == nil { // it may have been moving up
			return Found{}
		}
	}

	it.use()
	heat := slot.touch(s.roll())
	found := Found{Entry: &s.entry, Tier: Hot, Hot: heat >= hotHeat && t == m.entries}
	d := it.decoded.Load()
	if d == nil {
		if !it.decode(&s.entry) {
			return Found{}
		}
		if (s.entry.Typed || t.worthDecoding(uint64(heat)+hitHeat)) && m.mu.TryLock() {
			t.keepDecoded(it, now)
			m.mu.Unlock()
			d = it.decoded.Load()
		}
	}
	if d != nil {
		found.Entry, found.Decoded = &d.Entry, &d.value
	}

	if tick, checked := m.Now(), Tick(it.checked.Load()); checked != tick {
		if !m.Current(checked, found.Tags) {
			return Found{}
		}
		if found.MaybeStale = m.MaybeStale(checked); !found.MaybeStale {
			it.checked.Store(uint64(tick))
		}
	}
	if now >= found.Keep {
		return Found{}
	}
	return found
}

func (s *Scratch) read(cache *freecache.Cache, key []byte) (Tick, bool) {
	value, err := cache.GetWithBuf(key, s.buffer)
	if err != nil {
		return 0, false
	}
	s.buffer = value
	return Tick(binary.LittleEndian.Uint64(value)), s.entry.Decode(value[prefixSize:]) == nil
}

// checkOverflow judges the entry that s has read from freecache.
func (m *Memory) checkOverflow(key []byte, tick Tick, now int64, s *Scratch) Found {
	if now >= s.entry.Keep || !m.Current(tick, s.entry.Tags) {
		return Found{}
	}
	m.promote(key, now)
	return Found{Entry: &s.entry, Tier: Warm, MaybeStale: m.MaybeStale(tick)}
}

// promote moves an entry back to the table. It reads the key again under the
// lock, lest it replace a newer entry.
func (m *Memory) promote(key []byte, now int64) {
	if !m.mu.TryLock() {
		return
	}
	defer m.mu.Unlock()
	if tick, ok := m.scratch.read(m.overflow, key); ok {
		it := newItem(m.hash(key), key, &m.scratch.entry, tick)
		it.queue, it.sighting = protected, sighting(m.scratch.buffer[tickSize])
		m.entries.put(it, now)
		m.overflow.Del(key)
	}
}

// demote copies an evicted item to freecache.
func (m *Memory) demote(it *item) {
	lifetime := min(it.keep/1000+1-int64(m.seconds.Load()), math.MaxInt32/2)
	_ = m.overflow.Set(it.key(), it.value(), int(max(lifetime, 1))) // refused if it is large
}

// Put replaces the key's entry with a copy of one loaded or fetched since the
// tick, unless it has been invalidated meanwhile.
func (m *Memory) Put(key []byte, e *entry.Entry, since Tick, now int64) {
	it := newItem(m.hash(key), key, e, since)
	if e.Brief { // another request has stored it, so this is the second
		it.sighting = storedBriefly
		it.use()
	}
	home, other := m.entries, m.nulls
	if e.Null {
		home, other = other, home
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Current(since, e.Tags) {
		m.marks.Count(e.Tags)
		home.put(it, now)
		other.delete(it.hash, key)
		m.overflow.Del(key)
	}
}

// Delete removes the key's entry.
func (m *Memory) Delete(key []byte) {
	hash := m.hash(key)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries.delete(hash, key)
	m.nulls.delete(hash, key)
	m.overflow.Del(key)
}

// Sweep lets a second pass: heat fades, and entries past use leave.
func (m *Memory) Sweep(now int64) {
	m.seconds.Store(uint32(now / 1000))
	m.entries.cool()
	m.nulls.cool()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries.sweep(now)
	m.nulls.sweep(now)
}

// Usage is how full memory is. Freecache, which is allocated whole at the start,
// counts in Entries and not in HotBytes.
type Usage struct{ HotBytes, Entries, NullEntries int64 }

// Usage returns the current figures.
func (m *Memory) Usage() Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Usage{
		HotBytes:    int64(m.entries.used()),
		Entries:     m.entries.count.Load() + m.overflow.EntryCount(),
		NullEntries: m.nulls.count.Load(),
	}
}
