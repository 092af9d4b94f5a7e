package readthrough

import (
	"context"
	"time"

	"github.com/breakwater/breakwater/internal/chain"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/tag"
)

// leasePoll is how often a waiter looks for a lease that ended unannounced.
const leasePoll = 100 * time.Millisecond

// A flight is one attempt to get a key, on behalf of its leader's job.
type flight struct {
	Job
	engine  *Engine
	id      digest
	tick    chain.Tick
	refresh bool // nobody asked: memory has an entry that is due
	// unstored says that the key's last answer could not be stored. Another
	// instance's load would leave nothing to read, so it is not worth a wait.
	unstored bool

	old       *entry.Entry // the best entry seen that would not do
	leaseWait time.Duration

	joined, waiting int // guarded by Engine.mu

	done   chan struct{}
	result Result // set before done closes
}

// launch registers a flight, whose leader must see that it lands. e.mu is held.
func (e *Engine) launch(id digest, j Job) *flight {
	f := &flight{Job: j, engine: e, id: id, tick: e.chain.Now(), done: make(chan struct{})}
	_, f.unstored = e.unstored.get(id, time.Now())
	e.flights[id] = f
	e.tasks.Add(1)
	return f
}

// lead runs on the leader's goroutine for as long as the Redis budget bounds
// it, so that a Redis hit needs no fork of the request.
func (f *flight) lead() {
	if r, ok := f.look(); ok {
		f.land(r)
		f.engine.tasks.Done()
	} else if f.prepare() {
		go f.fly()
	}
}

// prepare lands the flight unless the origin accepts it, even if that panics.
func (f *flight) prepare() (accepted bool) {
	defer func() {
		if !accepted {
			f.land(Result{Kind: Declined})
			f.engine.tasks.Done()
		}
	}()
	accepted = f.Origin.Prepare()
	f.Budget = new(*f.Budget)
	return accepted
}

// fly takes the lease, loads, answers everyone here, and then the fleet.
func (f *flight) fly() {
	defer f.engine.tasks.Done()
	lease, r, settled := f.contend()
	if !settled {
		tick := f.engine.chain.Now()
		stamp := f.engine.chain.Stamp(tick, f.Tags)
		if lease != nil && lease.Stamp.Count > stamp.Count {
			stamp = lease.Stamp
		}
		r = f.load(f.engine.ctx, tick, stamp)
	}
	f.Origin.Landed(f.land(r), f.leaseWait)
	if !settled {
		f.publish(r, lease)
	} else if lease != nil {
		lease.Release(f.engine.ctx)
	}
}

// contend waits until the fleet's lease is ours, or the flight is settled without
// a load. It gives up, with neither, when Redis or patience fails.
func (f *flight) contend() (lease *fleet.Lease, r Result, settled bool) {
	c := f.engine.chain
	if f.refresh {
		if r, settled = f.look(); settled {
			return nil, r, true
		}
	}
	if f.Strict || f.unstored || !c.Shared(f.Tags) {
		return nil, Result{}, false
	}
	// A lease costs three calls to Redis, which a flood must not spend to be turned away.
	// A refresh found room when it was prepared.
	if !f.refresh {
		if err := f.Origin.Refusal(); err != nil {
			return nil, Result{Kind: Refused, Err: err}, true
		}
	}
	released, unwatch := c.Fleet.Watch(chain.Name(f.Key))
	defer unwatch()

	start, budget := time.Now(), *f.Budget
	for c.Shared(f.Tags) {
		tick, now := c.Now(), time.Now().UnixMilli()
		claim := c.Claim(f.engine.ctx, f.Budget, f.keys(), now)[0]
		lease = claim.Lease
		r, settled = f.choose(c.Get(f.Key, now, new(chain.Scratch)), claim.Found, tick, now)
		if settled || !claim.Held || !f.wait(released, f.Patience-time.Since(start)) {
			break
		}
		// Redis is answering, so this time went on the holder, not on Redis.
		f.leaseWait, *f.Budget = time.Since(start), budget
	}
	return lease, r, settled
}

func (f *flight) wait(released <-chan struct{}, patience time.Duration) bool {
	if patience <= 0 {
		return false
	}
	select {
	case <-released:
	case <-time.After(min(leasePoll, patience)):
	case <-f.engine.ctx.Done():
		return false
	}
	return true
}

// look searches the chain for an entry that makes the load unnecessary, and
// promotes what it finds to memory.
func (f *flight) look() (Result, bool) {
	if f.Strict {
		return Result{}, false
	}
	c := f.engine.chain
	tick, now := c.Now(), time.Now().UnixMilli()
	found := c.Get(f.Key, now, new(chain.Scratch))
	var fetched chain.Found
	if !f.satisfies(found, now) && c.Remote() {
		fetched = c.Fetch(f.engine.ctx, f.Budget, f.keys(), now)[0]
	}
	return f.choose(found, fetched, tick, now)
}

func (f *flight) choose(found, fetched chain.Found, tick chain.Tick, now int64) (Result, bool) {
	if fetched.Entry != nil && (found.Entry == nil || found.MaybeStale || fetched.Fresh > found.Fresh) {
		found = fetched
		f.engine.chain.Put(f.Key, found.Entry, tick, now)
	}
	f.old = found.Entry
	return Result{Kind: Stored, Entry: found.Entry, Tier: found.Tier, tick: tick}, f.satisfies(found, now)
}

func (f *flight) satisfies(found chain.Found, now int64) bool {
	switch {
	case found.Entry == nil || found.MaybeStale:
		return false
	case f.refresh:
		return now < found.Refresh
	}
	return now < found.Revalidate
}

// load calls the origin and brings memory up to date with its answer.
func (f *flight) load(ctx context.Context, tick chain.Tick, stamp tag.Stamp) Result {
	r := f.Origin.Load(ctx, f.old)
	r.Led, r.tick = true, tick
	switch {
	case r.Kind == Stored:
		r.Entry.Stamp = stamp
		f.engine.chain.Put(f.Key, r.Entry, tick, time.Now().UnixMilli())
	case f.outdates(r):
		f.engine.chain.Delete(f.Key)
	}
	return r
}

// outdates reports whether a result means that the old entry must not be served again.
func (f *flight) outdates(r Result) bool {
	return f.old != nil && (r.Kind == Stored || r.Kind == Shared || r.Kind == Private)
}

// land answers the waiters and returns how many had joined.
func (f *flight) land(r Result) int {
	e := f.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.flights[f.id] == f {
		delete(e.flights, f.id)
		e.learn(f.id, r)
	}
	f.result = r
	close(f.done)
	return f.joined
}

// publish brings the tiers outside the process up to date with a load.
func (f *flight) publish(r Result, lease *fleet.Lease) {
	c := f.engine.chain
	w := chain.Write{Name: chain.Name(f.Key), Retract: f.outdates(r) && c.Current(r.tick, f.old.Tags), Lease: lease}
	if r.Kind == Stored {
		w.Entry = r.Entry
	}
	c.Store(f.engine.ctx, []chain.Write{w}, time.Now().UnixMilli())
}

func (f *flight) keys() []chain.Key { return []chain.Key{{Name: chain.Name(f.Key), Tags: f.Tags}} }
