package chain

import (
	"bytes"
	"iter"
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/breakwater/breakwater/internal/entry"
)

const (
	hitHeat      = 16          // what one hit adds
	hotHeat      = 4 * hitHeat // from here a key is hot
	coolingShift = 3           // each second takes an eighth away
	steadyHeat   = 7.5 * hitHeat

	bytesPerSlot  = 2048
	maxSlots      = 1 << 16
	itemOverhead  = 240
	decodedFactor = 2 // a decoded value is taken to be this many times its encoding
	promoteEffort = 8 // items that a hot key may weaken to make room
)

// An item is a decoded entry in the hot table.
type item struct {
	entry.Entry
	key  []byte
	hash uint64
	size int
	sole bool // too large for freecache, so this is the only copy in memory

	// checked is the last tick at which the entry was current and not doubted.
	// Moving it forward keeps a hit down to one comparison.
	checked atomic.Uint64
	heat    atomic.Uint64
	decoded atomic.Value

	// Most keys and headers fit here, where a hit finds them without another trip to main memory.
	shortKey  [64]byte
	fewFields [2]entry.Field
}

// touch counts a hit and reports whether the key is hot. The hotter the key,
// the rarer and larger the additions, so that cores do not fight over the count.
func (it *item) touch(dice uint64) bool {
	heat := it.heat.Load()
	if step := uint64(1) << bits.Len64(heat/(128*hitHeat)); dice&(step-1) == 0 {
		it.heat.Add(step * hitHeat)
	}
	return heat >= hotHeat
}

// weaken halves the heat, and reports whether less than one hit's worth is left.
func (it *item) weaken() bool {
	heat := it.heat.Load() / 2
	it.heat.Store(heat)
	return heat < hitHeat
}

// A slot repeats its item's hash, so that a miss need not fetch the item from main memory.
type slot struct {
	atomic.Pointer[item]
	hash atomic.Uint64
}

// hotTable is a two-way set-associative table, bounded in bytes. Readers take
// no lock; writers hold Memory.mu.
type hotTable struct {
	slots  []slot
	budget int
	used   atomic.Int64
	hand   int // where the search for room goes on
}

func newHotTable(budget int) *hotTable {
	slots := min(1<<(bits.Len(uint(budget/bytesPerSlot))-1), maxSlots)
	return &hotTable{slots: make([]slot, slots), budget: budget}
}

func (t *hotTable) ways(hash uint64) [2]*slot {
	i := hash & uint64(len(t.slots)-1)
	return [2]*slot{&t.slots[i], &t.slots[i^1]}
}

func (t *hotTable) get(hash uint64, key []byte) (*item, *slot) {
	for _, slot := range t.ways(hash) {
		if slot.hash.Load() != hash {
			continue
		}
		if it := slot.Load(); it != nil && bytes.Equal(it.key, key) {
			return it, slot
		}
	}
	return nil, nil
}

// coldest returns the way that is empty, or else has least to lose.
func (t *hotTable) coldest(hash uint64) *slot {
	ways := t.ways(hash)
	a, b := ways[0].Load(), ways[1].Load()
	switch {
	case a == nil:
		return ways[0]
	case b == nil, a.sole && !b.sole, a.sole == b.sole && b.heat.Load() < a.heat.Load():
		return ways[1]
	}
	return ways[0]
}

// challenge weakens the item that stands in a key's way, and returns its slot
// if it gave in. An item that is hit more often than it is challenged stays.
func (t *hotTable) challenge(hash uint64) *slot {
	slot := t.coldest(hash)
	if it := slot.Load(); it != nil && (it.sole || !it.weaken()) {
		return nil
	}
	return slot
}

// store takes in an entry that has just been loaded. It inherits the place and
// heat of the one it replaces. Otherwise only traffic earns a taken slot,
// unless the entry has nowhere else to go.
func (t *hotTable) store(key []byte, it *item) {
	effort := 0
	old, slot := t.get(it.hash, key)
	if old != nil {
		it.heat.Store(old.heat.Load())
		effort = promoteEffort
	} else if slot = t.coldest(it.hash); slot.Load() != nil && !it.sole {
		return
	}
	if it.sole {
		effort = math.MaxInt
	}
	t.put(slot, it, effort)
}

func (t *hotTable) delete(hash uint64, key []byte) {
	if it, slot := t.get(hash, key); it != nil {
		t.set(slot, nil)
	}
}

// put replaces a slot's item if it fits, after weakening up to effort others.
func (t *hotTable) put(slot *slot, it *item, effort int) {
	fits := func() bool {
		return int(t.used.Load())-sizeOf(slot.Load())+it.size <= t.budget
	}
	for effort > 0 && it.size <= t.budget && !fits() {
		t.hand = (t.hand + 1) % len(t.slots)
		if other := t.slots[t.hand].Load(); other != nil {
			if effort--; other.weaken() {
				t.set(&t.slots[t.hand], nil)
			}
		}
	}
	if !fits() {
		it = nil
	}
	t.set(slot, it)
}

func (t *hotTable) set(slot *slot, it *item) {
	if it != nil {
		slot.hash.Store(it.hash)
	}
	t.used.Add(int64(sizeOf(it) - sizeOf(slot.Swap(it))))
}

// cool lets a second pass: heat fades, and items past use leave.
func (t *hotTable) cool(now int64) {
	for slot, it := range t.all() {
		if now >= it.Keep {
			t.set(slot, nil)
		} else if heat := it.heat.Load(); heat > 0 {
			it.heat.Store(heat - max(1, heat>>coolingShift))
		}
	}
}

func (t *hotTable) all() iter.Seq2[*slot, *item] {
	return func(yield func(*slot, *item) bool) {
		for i := range t.slots {
			if it := t.slots[i].Load(); it != nil && !yield(&t.slots[i], it) {
				return
			}
		}
	}
}

func sizeOf(it *item) int {
	if it == nil {
		return 0
	}
	return it.size
}
