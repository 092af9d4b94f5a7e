package chain

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/leaktest"
	"github.com/breakwater/breakwater/internal/tag"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line, parsed later, wins
	leaktest.Main(m)
}

const (
	size  = 8 << 20
	start = int64(1_700_000_000_000)
	hour  = 3_600_000

	small, large = 100, 100 << 10 // freecache refuses the second
)

// version returns an entry that lasts an hour, and whose body starts with n.
func version(n uint64, length int, tags ...tag.Tag) *entry.Entry {
	e := &entry.Entry{Status: 200, Body: make([]byte, length), Tags: tags}
	binary.BigEndian.PutUint64(e.Body, n)
	return until(e, start+hour)
}

func until(e *entry.Entry, end int64) *entry.Entry {
	e.Deadlines = entry.Deadlines{Born: start, Refresh: end, Fresh: end, Revalidate: end, IfError: end, Keep: end}
	return e
}

func null(e *entry.Entry) *entry.Entry {
	e.Status, e.Null = 404, true
	return e
}

// versionOf returns 0 for a miss.
func versionOf(f Found) uint64 {
	if f.Entry == nil {
		return 0
	}
	return binary.BigEndian.Uint64(f.Body)
}

func put(m *Memory, key string, e *entry.Entry) { m.Put([]byte(key), e, m.Now(), start) }
func get(m *Memory, key string) Found           { return m.Get([]byte(key), start, new(Scratch)) }

// kinds returns one entry for each table.
func kinds(n uint64, tags ...tag.Tag) map[string]*entry.Entry {
	return map[string]*entry.Entry{
		"small": version(n, small, tags...), "large": version(n, large, tags...),
		"small null": null(version(n, small, tags...)), "large null": null(version(n, large, tags...)),
	}
}

// crowd fills the hot table with keys that nobody asks for.
func crowd(m *Memory) {
	for i := range 12 * len(m.hot.slots) {
		put(m, fmt.Sprint("crowd", i), version(1, 8))
	}
}

func TestAnyKindOfEntryReplacesAnyOther(t *testing.T) {
	m := NewMemory(size, start)
	for first, old := range kinds(1) {
		for second, e := range kinds(2) {
			put(m, "k", old)
			put(m, "k", e)
			if found := get(m, "k"); found.Entry == nil || !bytes.Equal(found.Body, e.Body) {
				t.Errorf("%s after %s: got version %d", second, first, versionOf(found))
			}
			m.Delete([]byte("k"))
			if get(m, "k").Entry != nil || m.Usage() != (Usage{}) || m.largeNulls.used.Load() != 0 {
				t.Errorf("%s after %s: Delete left %+v", second, first, m.Usage())
			}
		}
	}
}

func TestEntriesEndOnTheMillisecond(t *testing.T) {
	for kind, e := range kinds(1) {
		m, now := NewMemory(size, start), start+950
		m.Put([]byte("k"), until(e, now+300), m.Now(), now)
		m.Sweep(now + 299)
		if m.Get([]byte("k"), now+299, new(Scratch)).Entry == nil || m.Get([]byte("k"), now+300, new(Scratch)).Entry != nil {
			t.Errorf("a %s entry did not last exactly 300 ms", kind)
		}
		if m.Sweep(now + 300); m.hot.used.Load()+m.largeNulls.used.Load() != 0 {
			t.Errorf("a %s entry holds memory past its end", kind)
		}
	}
}

func TestInvalidationEndsEntriesAndTheLoadsUnderWay(t *testing.T) {
	ours, other := []tag.Tag{tag.Named("ours")}, []tag.Tag{tag.Named("other")}
	for kind, e := range kinds(1, ours...) {
		m := NewMemory(size, start)
		began := m.Now()
		put(m, "k", e)
		if m.Invalidate(other); get(m, "k").Entry == nil {
			t.Errorf("%s: ended by another tag", kind)
		}
		if m.Invalidate(ours); get(m, "k").Entry != nil {
			t.Errorf("%s: outlived its tag", kind)
		}
		put(m, "k", kinds(2, ours...)[kind])
		if m.Put([]byte("k"), e, began, start); versionOf(get(m, "k")) != 2 {
			t.Errorf("%s: a load from before the invalidation replaced a later one", kind)
		}
		if m.MarkStale(); !get(m, "k").MaybeStale {
			t.Errorf("%s: not doubted", kind)
		}
		if m.InvalidateAll(); get(m, "k").Entry != nil {
			t.Errorf("%s: outlived everything", kind)
		}
	}
}

func TestTrafficEarnsAPlaceInTheHotTable(t *testing.T) {
	m := NewMemory(size, start)
	crowd(m)
	put(m, "k", version(1, small))
	for range 100 * challengeOdds {
		get(m, "k")
	}
	if found := get(m, "k"); found.Tier != Hot || !found.Hot {
		t.Fatalf("a busy key is in tier %q, hot: %v", found.Tier, found.Hot)
	}

	put(m, "k", version(2, small))
	crowd(m)
	if found := get(m, "k"); versionOf(found) != 2 || !found.Hot {
		t.Errorf("after a reload and a scan: version %d, hot: %v", versionOf(found), found.Hot)
	}
	for range 120 {
		m.Sweep(start)
	}
	if get(m, "k").Hot {
		t.Error("still hot after two idle minutes")
	}
}

func TestLargeEntriesAreAdmittedWithinTheByteBound(t *testing.T) {
	m := NewMemory(size, start)
	crowd(m)
	for i := range 100 {
		key := strconv.Itoa(i)
		if put(m, key, version(1, large)); get(m, key).Entry == nil {
			t.Fatalf("entry %d was refused", i)
		}
		if used := m.Usage().HotBytes; used > size/4 {
			t.Fatalf("the hot table holds %d bytes", used)
		}
	}
	if put(m, "99", version(2, size)); get(m, "99").Entry != nil {
		t.Error("an entry larger than the table was kept, or left the old one in place")
	}
}

// A hit in freecache copies the headers, because a response may keep them.
func TestHitsOnDecodedEntriesDoNotAllocate(t *testing.T) {
	m, scratch := NewMemory(size, start), new(Scratch)
	for _, kind := range []string{"small", "large", "large null"} {
		key := []byte(kind)
		put(m, kind, kinds(1)[kind])
		if n := testing.AllocsPerRun(100, func() { m.Get(key, start, scratch) }); n != 0 {
			t.Errorf("%s: %v allocations", kind, n)
		}
	}
}

func heapInUse() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAMillionMissingIDsEvictNoRealEntry(t *testing.T) {
	const size = 64 << 20 // the default
	before := heapInUse()
	m := NewMemory(size, start)
	for i := range 2000 {
		put(m, fmt.Sprint("real", i), version(1, 1000))
	}
	put(m, "large", version(1, large))

	short, errorPage := null(version(1, 20)), null(version(1, 4<<10))
	key := []byte("missing")
	for i := range int64(1_000_000) {
		e := short
		if i%100 == 0 {
			e = errorPage
		}
		m.Put(strconv.AppendInt(key, i, 10), e, m.Now(), start)
	}

	grown := heapInUse() - before
	if t.Logf("%d bytes of heap for %d of memory", grown, size); grown > size*3/2 {
		t.Error("the heap is over one and a half times the memory")
	}
	for i := range 2000 {
		if get(m, fmt.Sprint("real", i)).Entry == nil {
			t.Fatalf("real entry %d was evicted", i)
		}
	}
	if get(m, "large").Entry == nil || get(m, "missing999999").Entry == nil {
		t.Error("the large entry, or the latest null entry, is gone")
	}
}

func TestMemoryNeverGivesAnOlderEntryNorOutgrowsItsBounds(t *testing.T) {
	m := NewMemory(size, start)
	crowd(m)
	var versions uint64
	rapid.Check(t, func(t *rapid.T) {
		m.InvalidateAll()
		latest := map[string]uint64{}
		keys := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"})
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				versions++
				key := keys.Draw(t, "key")
				e := version(versions, rapid.SampledFrom([]int{8, 600, 4000, 6000, large, 700 << 10}).Draw(t, "length"), tag.Named(key))
				e.Null = rapid.Bool().Draw(t, "null")
				put(m, key, e)
				latest[key] = versions
				if len(e.Body) <= large && get(m, key).Entry == nil {
					t.Fatal("the entry was not stored")
				}
			},
			"hit": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				for range challengeOdds {
					get(m, key)
				}
			},
			"delete": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				m.Delete([]byte(key))
				delete(latest, key)
			},
			"invalidate": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				m.Invalidate([]tag.Tag{tag.Named(key)})
				delete(latest, key)
			},
			"sweep": func(*rapid.T) { m.Sweep(start) },
			"": func(t *rapid.T) {
				for _, key := range []string{"a", "b", "c", "d", "e", "f"} {
					if got := versionOf(get(m, key)); got != 0 && got != latest[key] {
						t.Fatalf("%s is version %d, want %d", key, got, latest[key])
					}
				}
				for _, table := range []*hotTable{m.hot, m.largeNulls} {
					held := 0
					for _, it := range table.all() {
						held += it.size
					}
					if held > table.budget || int64(held) != table.used.Load() {
						t.Fatalf("a table holds %d bytes, counts %d, and may have %d", held, table.used.Load(), table.budget)
					}
				}
			},
		})
	})
}

func TestAReadThatStartsAfterPutSeesNothingOlder(t *testing.T) {
	m := NewMemory(size, start)
	crowd(m)
	var stored atomic.Uint64
	var done atomic.Bool
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for !done.Load() {
				floor := stored.Load()
				if got := versionOf(get(m, "k")); got != 0 && got < floor {
					t.Errorf("read version %d after %d was stored", got, floor)
					return
				}
				runtime.Gosched()
			}
		})
	}
	for n := range uint64(5000) {
		e := version(n+1, []int{small, small, 6000}[n%3])
		e.Null = n%7 < 2
		put(m, "k", e)
		stored.Store(n + 1)
	}
	done.Store(true)
	readers.Wait()
}
