package fleet

import (
	"slices"
	"sync"

	"github.com/breakwater/breakwater/internal/tag"
)

const (
	maxOwedTags  = 65536
	maxOwedNotes = 4096
	batchSize    = 128 // messages per retry
)

// debts is what this instance has applied and Redis has not yet taken. A
// message is held from before it is applied until Redis takes it, and is also
// owed while no attempt is under way. Past the bounds, what is owed becomes one
// invalidation of everything.
type debts struct {
	due chan struct{} // signals that something is owed

	mu      sync.RWMutex // guards the rest
	held    map[tag.Tag]int
	heldAll int
	tags    map[tag.Tag]struct{} // owed, each once however often it was invalidated
	notes   []Message            // owed, with a topic
	all     bool                 // owed
}

func newDebts() debts {
	return debts{due: make(chan struct{}, 1), held: map[tag.Tag]int{}, tags: map[tag.Tag]struct{}{}}
}

func (d *debts) holds(tags []tag.Tag) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.heldAll > 0 || slices.ContainsFunc(tags, func(t tag.Tag) bool { return d.held[t] > 0 })
}

func (d *debts) count() int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return len(d.held) + d.heldAll
}

func (d *debts) hold(messages []Message) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range messages {
		if m.everything {
			d.heldAll++
		}
		for _, t := range m.Tags {
			d.held[t]++
		}
	}
}

func (d *debts) release(messages []Message) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range messages {
		if m.everything {
			d.heldAll--
		}
		d.unhold(m.Tags...)
	}
}

// owe queues held messages for a retry.
func (d *debts) owe(messages []Message) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range messages {
		switch {
		case m.everything:
			d.heldAll--
			d.oweAll()
		case m.Topic != "":
			d.notes = append(d.notes, m)
		default:
			d.oweTags(m.Tags)
		}
	}
	if d.all || len(d.tags) > maxOwedTags || len(d.notes) > maxOwedNotes {
		d.oweAll()
	}
	select {
	case d.due <- struct{}{}:
	default:
	}
}

// take starts a retry. Its messages stay held.
func (d *debts) take() []Message {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.all {
		d.all = false
		return []Message{{everything: true}}
	}
	n := min(len(d.notes), batchSize)
	batch := slices.Clone(d.notes[:n])
	d.notes = slices.Delete(d.notes, 0, n)

	var tags []tag.Tag
	for t := range d.tags {
		if len(tags) == batchSize*MaxTags {
			break
		}
		tags = append(tags, t)
		delete(d.tags, t)
	}
	return append(batch, Invalidations(tags)...)
}

func (d *debts) oweTags(tags []tag.Tag) {
	for _, t := range tags {
		if _, owed := d.tags[t]; owed {
			d.unhold(t)
		}
		d.tags[t] = struct{}{}
	}
}

func (d *debts) oweAll() {
	if !d.all {
		d.all = true
		d.heldAll++
	}
	for t := range d.tags {
		d.unhold(t)
	}
	for _, m := range d.notes {
		d.unhold(m.Tags...)
	}
	clear(d.tags)
	d.notes = nil
}

func (d *debts) unhold(tags ...tag.Tag) {
	for _, t := range tags {
		if d.held[t]--; d.held[t] == 0 {
			delete(d.held, t)
		}
	}
}
