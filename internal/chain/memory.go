package chain

import (
	"encoding/binary"
	"hash/maphash"
	"iter"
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
	hotShare       = 8
	mainShare      = 19
	nullShare      = 2
	largeNullShare = 1
	marksShare     = 2
)

const (
	challengeOdds = 64 // one freecache hit in this many bids for the hot table
	tickSize      = 8  // a freecache value is the tick, then the entry
)

// Memory is the part of the chain inside this process. Null entries have
// tables of their own, so that a flood of missing ids evicts only its kind.
type Memory struct {
	Clock

	seed        maphash.Seed
	hot         *hotTable
	largeNulls  *hotTable // error pages that the null freecache refuses
	main, nulls *freecache.Cache
	seconds     seconds

	// mu keeps a key's copies in the tables in agreement. Hits never wait for it.
	mu     sync.Mutex
	buffer []byte
}

// seconds is freecache's clock, which spares every hit a second look at the
// time. It lags by up to a second; the deadlines that count are in the entry.
type seconds struct{ atomic.Uint32 }

func (s *seconds) Now() uint32 { return s.Load() }

// NewMemory returns tables that take about size bytes in all. Call Sweep every second.
func NewMemory(size int, now int64) *Memory {
	m := &Memory{seed: maphash.MakeSeed(), hot: newHotTable(size / 32 * hotShare)}
	m.largeNulls = newHotTable(size / 32 * largeNullShare)
	m.marks = tag.NewMarks(size / 32 * marksShare)
	m.seconds.Store(uint32(now / 1000))
	m.main = freecache.NewCacheCustomTimer(size/32*mainShare, &m.seconds)
	m.nulls = freecache.NewCacheCustomTimer(size/32*nullShare, &m.seconds)
	return m
}

// Found is the outcome of a lookup. Entry is nil on a miss.
type Found struct {
	*entry.Entry
	Tier Tier
	// MaybeStale says that an invalidation of the entry may have been lost.
	MaybeStale bool
	// Hot says that the key is under steady traffic.
	Hot bool
	// Decoded is where a Typed entry's value may be kept for later hits. It is
	// nil unless the entry is in a lock-free table, and ends with the entry.
	Decoded *atomic.Value
}

// Scratch is where Get decodes an entry. The entry lasts until its next use.
type Scratch struct {
	buffer []byte
	entry  entry.Entry
	dice   uint64
}

// roll returns 32 bits that are random enough for sampling, in a few cycles.
func (s *Scratch) roll() uint64 {
	if s.dice == 0 {
		s.dice = rand.Uint64()
	}
	s.dice = s.dice*6364136223846793005 + 1442695040888963407 // Knuth's MMIX generator
	return s.dice >> 32
}

// Get returns the key's entry, fresh or not, unless it was invalidated.
func (m *Memory) Get(key []byte, now int64, s *Scratch) Found {
	hash := maphash.Bytes(m.seed, key)
	if it, _ := m.hot.get(hash, key); it != nil {
		return m.check(it, now, s)
	}
	tick, ok := s.read(m.main, key)
	if !ok {
		if it, _ := m.largeNulls.get(hash, key); it != nil {
			return m.check(it, now, s)
		}
		tick, ok = s.read(m.nulls, key)
	}
	if !ok || now >= s.entry.Keep || !m.Current(tick, s.entry.Tags) {
		return Found{}
	}
	if !s.entry.Null && s.roll()%challengeOdds == 0 {
		m.promote(hash, key)
	}
	return Found{Entry: &s.entry, Tier: Warm, MaybeStale: m.MaybeStale(tick)}
}

func (m *Memory) check(it *item, now int64, s *Scratch) Found {
	found := Found{Entry: &it.Entry, Tier: Hot, Hot: it.touch(s.roll()), Decoded: &it.decoded}
	if tick, checked := m.Now(), Tick(it.checked.Load()); checked != tick {
		if !m.Current(checked, it.Tags) {
			return Found{}
		}
		if found.MaybeStale = m.MaybeStale(checked); !found.MaybeStale {
			it.checked.Store(uint64(tick))
		}
	}
	if now >= it.Keep {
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
	return Tick(binary.LittleEndian.Uint64(value)), s.entry.Decode(value[tickSize:]) == nil
}

// promote reads the key again under the lock, lest it hide a newer entry.
func (m *Memory) promote(hash uint64, key []byte) {
	if !m.mu.TryLock() {
		return
	}
	defer m.mu.Unlock()
	if it, _ := m.hot.get(hash, key); it != nil {
		return
	}
	slot := m.hot.challenge(hash)
	if slot == nil {
		return
	}
	var own Scratch
	if tick, ok := own.read(m.main, key); ok {
		m.hot.put(slot, newItem(hash, key, &own.entry, tick, 2*hitHeat), promoteEffort)
	}
}

// Put replaces the key's entry with one loaded or fetched since the tick,
// unless it has been invalidated meanwhile.
func (m *Memory) Put(key []byte, e *entry.Entry, since Tick, now int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.Current(since, e.Tags) {
		return
	}
	m.marks.Count(e.Tags)
	table, home, other := m.hot, m.main, m.nulls
	if e.Null {
		table, home, other = m.largeNulls, m.nulls, m.main
	}
	m.buffer = e.Append(binary.LittleEndian.AppendUint64(m.buffer[:0], uint64(since)))
	lifetime := min(max(e.Keep-now+999, 0)/1000+1, math.MaxInt32/2)
	sole := home.Set(key, m.buffer, int(lifetime)) != nil
	if sole {
		home.Del(key) // a refused Set leaves the old value in place
	}
	other.Del(key)

	hash := maphash.Bytes(m.seed, key)
	if sole || !e.Null {
		it := newItem(hash, key, e, since, 0)
		it.sole = sole
		table.store(key, it)
	}
	if e.Null {
		m.hot.delete(hash, key)
	}
	if !e.Null || !sole {
		m.largeNulls.delete(hash, key)
	}
}

// Delete removes the key's entry.
func (m *Memory) Delete(key []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.main.Del(key)
	m.nulls.Del(key)
	hash := maphash.Bytes(m.seed, key)
	m.hot.delete(hash, key)
	m.largeNulls.delete(hash, key)
}

// Sweep lets a second pass.
func (m *Memory) Sweep(now int64) {
	m.seconds.Store(uint32(now / 1000))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hot.cool(now)
	m.largeNulls.cool(now)
}

func newItem(hash uint64, key []byte, e *entry.Entry, since Tick, heat uint64) *item {
	it := &item{Entry: *e, hash: hash, size: itemOverhead + len(key) + e.Size()}
	if e.Typed {
		it.size += decodedFactor * len(e.Body)
	}
	it.key, it.Fields = append(it.shortKey[:0], key...), append(it.fewFields[:0], e.Fields...)
	it.checked.Store(uint64(since))
	it.heat.Store(heat)
	return it
}

// Resident describes an entry of the hot table.
type Resident struct {
	Key   string
	Rate  float64 // recent hits per second
	Hot   bool
	Fresh int64 // its deadline
}

// Residents yields the hot table's current entries: the hottest keys, and a
// sample of the rest.
func (m *Memory) Residents() iter.Seq[Resident] {
	return func(yield func(Resident) bool) {
		for _, it := range m.hot.all() {
			heat := it.heat.Load()
			if m.Current(Tick(it.checked.Load()), it.Tags) &&
				!yield(Resident{Key: string(it.key), Rate: float64(heat) / steadyHeat, Hot: heat >= hotHeat, Fresh: it.Fresh}) {
				return
			}
		}
	}
}

// Usage is how full the tables are. The two freecaches are allocated whole at the start.
type Usage struct{ HotBytes, Entries, NullEntries int64 }

// Usage returns the current figures.
func (m *Memory) Usage() Usage {
	return Usage{
		HotBytes:    m.hot.used.Load(),
		Entries:     m.main.EntryCount(),
		NullEntries: m.nulls.EntryCount(),
	}
}
