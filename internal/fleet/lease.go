package fleet

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/tag"
)

// LeaseTime is how long a lease outlives its holder. A living holder renews it.
const LeaseTime = time.Second

// Lease is the right to do one piece of work for the whole fleet.
type Lease struct {
	// Stamp is the head of the log when the lease was granted.
	Stamp Stamp

	fleet       *Fleet
	name, token string

	mu      sync.Mutex  // guards renewal
	renewal *time.Timer // nil once released
}

// Acquire takes the named lease, or returns nil if another holds it. A holder
// that began before any of tags was invalidated loses it to the caller. The
// name becomes part of a Redis key.
func (f *Fleet) Acquire(budget *link.Budget, name string, tags []tag.Tag) (*Lease, error) {
	l := &Lease{fleet: f, name: name, token: rand.Text()}
	seen, since := f.Position().Count, f.marks.Latest(tags)
	stamp, err := link.Call(f.Link, budget, func(ctx context.Context) (Stamp, error) {
		keys := []string{f.key("log"), l.key()}
		return stampOf(acquireScript.Run(ctx, f.Redis, keys, seen, l.token, LeaseTime.Milliseconds(), since).Uint64Slice())
	})
	if stamp == (Stamp{}) {
		return nil, err
	}
	l.Stamp = stamp
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewal = time.AfterFunc(LeaseTime/4, l.renew)
	return l, nil
}

// Release ends the lease and wakes those who watch it.
func (l *Lease) Release() {
	l.mu.Lock()
	l.renewal.Stop()
	l.renewal = nil
	l.mu.Unlock()
	l.call(func(ctx context.Context) (int, error) {
		return releaseScript.Run(ctx, l.fleet.Redis, []string{l.key(), l.fleet.key("released")}, l.token, l.name).Int()
	})
}

func (l *Lease) renew() {
	l.call(func(ctx context.Context) (int, error) {
		return renewScript.Run(ctx, l.fleet.Redis, []string{l.key()}, l.token, LeaseTime.Milliseconds()).Int()
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.renewal != nil {
		l.renewal.Reset(LeaseTime / 4)
	}
}

// call ignores failure, after which the lease simply expires.
func (l *Lease) call(script func(context.Context) (int, error)) {
	budget := link.Budget(upkeepTimeout)
	_, _ = link.Call(l.fleet.Link, &budget, script)
}

func (l *Lease) key() string { return l.fleet.key("lease:" + l.name) }

// Watch signals when the named lease is released after a refused Acquire. Call
// it before Acquire. A lease that expires gives no signal.
func (f *Fleet) Watch(name string) (released <-chan struct{}, stop func()) {
	return f.watchers.add(name)
}

type watchers struct {
	mu     sync.Mutex // guards byName
	byName map[string]map[chan struct{}]bool
}

func (w *watchers) add(name string) (<-chan struct{}, func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byName[name] == nil {
		w.byName[name] = map[chan struct{}]bool{}
	}
	signal := make(chan struct{}, 1)
	w.byName[name][signal] = true
	return signal, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(w.byName[name], signal); len(w.byName[name]) == 0 {
			delete(w.byName, name)
		}
	}
}

func (w *watchers) wake(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for signal := range w.byName[name] {
		select {
		case signal <- struct{}{}:
		default:
		}
	}
}
