package outbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
)

// A model is the ids in a table, in order, and how often a scanner has applied each.
type model struct {
	*scanner
	ids     []int64
	applied map[int64]int
	failing func() bool
}

func newModel() *model {
	return &model{scanner: newScanner(), applied: map[int64]int{}, failing: func() bool { return false }}
}

func (m *model) commit(first, n, step int64) {
	for i := range n {
		m.ids = append(m.ids, first+i*step)
	}
	slices.Sort(m.ids)
}

func (m *model) poll() (more bool) {
	more, _ = m.scan(context.Background(), func(_ context.Context, before int64) (rows []row, err error) {
		if m.failing() {
			return nil, errors.New("failed")
		}
		i, _ := slices.BinarySearch(m.ids, before)
		for i--; i >= 0 && len(rows) < batchSize; i-- {
			rows = append(rows, row{id: m.ids[i]})
		}
		return rows, nil
	}, func(rows []row) {
		for _, r := range rows {
			m.applied[r.id]++
		}
	})
	return more
}

func (m *model) drain() {
	for more := true; more; {
		more = m.poll()
	}
}

func TestEveryRowIsAppliedOnceInWhateverOrderItCommits(t *testing.T) {
	for seed := range uint64(10) {
		r, m := rand.New(rand.NewPCG(seed, 0)), newModel()
		m.failing = func() bool { return r.IntN(10) == 0 }
		for _, transaction := range r.Perm(30) {
			m.commit(int64(transaction)*10_000+1, r.Int64N(1+r.Int64N(3000)), 1+r.Int64N(3))
			for range r.IntN(3) {
				m.poll()
			}
		}
		m.failing = func() bool { return false }
		for range 3 * (2 + len(m.ids)/batchSize/(pagesPerScan-1)) {
			m.poll()
		}
		for _, id := range m.ids {
			if m.applied[id] != 1 {
				t.Fatalf("seed %d: row %d was applied %d times", seed, id, m.applied[id])
			}
		}
	}
}

func TestNewRowsDoNotWaitBehindABacklog(t *testing.T) {
	m := newModel()
	m.commit(1, 100_000, 1)
	m.poll()
	m.commit(200_000, 1, 1)
	if m.poll(); m.applied[200_000] != 1 {
		t.Error("a new row waited for the import")
	}
	m.drain()
	m.commit(300_000, 10_000, 1)
	if m.drain(); len(m.applied) != len(m.ids) {
		t.Errorf("it paused after %d of %d rows", len(m.applied), len(m.ids))
	}
}

func TestTheScannersMemoryIsBounded(t *testing.T) {
	m := newModel()
	m.commit(1, 2*maxSeenWords, 64)
	for range 200 {
		if m.poll(); len(m.seen) > maxSeenWords+batchSize {
			t.Fatalf("it holds %d words", len(m.seen))
		}
	}
	if newest := m.ids[len(m.ids)-1]; m.applied[newest] != 1 {
		t.Errorf("the newest row was applied %d times", m.applied[newest])
	}
	m.ids = nil
	m.poll()
	if m.poll(); len(m.seen)+len(m.seenBefore) > 0 {
		t.Error("it remembers rows that were deleted")
	}
}
