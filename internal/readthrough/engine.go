// Package readthrough loads what memory lacks, once: concurrent requests for a
// key share one flight in this process, and flights share one lease across the
// fleet. It knows nothing of HTTP.
package readthrough

import (
	"context"
	"crypto/sha256"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/breakwater/breakwater/internal/chain"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/tag"
)

// MaxWaiters bounds the requests that wait on flights at once.
const MaxWaiters = 16384

// ErrCrowded refuses a request past MaxWaiters.
var ErrCrowded = errors.New("too many requests are waiting for loads")

// Job is one request's wish for a key.
type Job struct {
	Key  []byte    // not changed afterwards
	Tags []tag.Tag // those known before the load
	// Strict passes the stores and the lease by.
	Strict bool
	// Budget is what the request may still spend on remote stores. A flight
	// that leaves the requester's goroutine takes a copy.
	Budget *link.Budget
	// Patience bounds the wait for another instance's lease.
	Patience time.Duration
	Origin   Origin
}

// Origin is the caller's way to load a key.
type Origin interface {
	// Prepare is called on the requester's goroutine once it leads and the
	// stores have missed. It returns false to decline the load.
	Prepare() bool
	// Refusal says why a Load that began now would be refused at once, or returns nil.
	Refusal() error
	// Load may run on another goroutine, after the requester has gone. The old
	// entry is nil unless an expired one is at hand.
	Load(ctx context.Context, old *entry.Entry) Result
	// Landed is called when a flight that Prepare accepted has ended.
	Landed(waiters int, leaseWait time.Duration)
}

// Kind says who may have a result.
type Kind uint8

const (
	// Declined means that nothing was loaded, for a reason of the leader's own.
	Declined Kind = iota
	// Stored is for everyone, now and later.
	Stored
	// Shared is for those who waited.
	Shared
	// Private is for the requester that loaded it. The others load Alone.
	Private
	// Failed is a load that went wrong; those who waited share the failure.
	Failed
	// Refused is a load that was not allowed to start.
	Refused
)

// Result is how a job ended.
type Result struct {
	Kind  Kind
	Entry *entry.Entry // of a failure too, if it has an answer to share
	Err   error
	// Tier is where Entry was found, if it was not loaded.
	Tier chain.Tier
	// Momentary says that the result is only for those who arrived before its load began.
	Momentary bool
	// Led says that this job's own Load produced the result.
	Led bool

	tick chain.Tick // taken before the load or fetch
}

type digest [sha256.Size]byte

// Engine runs flights over a chain.
type Engine struct {
	chain *chain.Chain
	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu       sync.Mutex // guards the rest, and each flight's counts
	flights  map[digest]*flight
	waiters  int
	private  memo[struct{}] // keys whose last answer was Private
	unstored memo[struct{}] // keys whose last answer was only Shared
	failures memo[failure]
}

// New returns an engine over c.
func New(c *chain.Chain) *Engine {
	ctx, stop := context.WithCancel(context.Background())
	return &Engine{
		chain:    c,
		ctx:      ctx,
		stop:     stop,
		flights:  map[digest]*flight{},
		private:  make(memo[struct{}], 4096),
		unstored: make(memo[struct{}], 4096),
		failures: make(memo[failure], 1024),
	}
}

// Close cancels the loads under way and waits for their flights. Later jobs are
// told to load Alone.
func (e *Engine) Close() {
	e.mu.Lock()
	e.stop()
	e.mu.Unlock()
	e.tasks.Wait()
}

// Do joins the key's flight, or leads a new one. It returns early, with ctx's
// error, if ctx ends; the flight goes on for the others.
func (e *Engine) Do(ctx context.Context, j Job) Result {
	id := digest(sha256.Sum256(j.Key))
	arrival := e.chain.Now()
	for first := true; ; first = false {
		f, leads, known := e.board(id, j)
		if f == nil {
			return known
		}
		if leads {
			f.lead()
		}
		r := e.await(ctx, f)
		if leads {
			return r
		}
		r.Led = false
		// Any flight after the first began after this request arrived.
		if r.Kind != Declined && (!first || e.suits(r, f, arrival)) {
			return r
		}
	}
}

// suits reports whether a request may have the result of a flight that was
// already under way when it arrived.
func (e *Engine) suits(r Result, f *flight, arrival chain.Tick) bool {
	tags := f.Tags
	switch {
	case r.Kind == Private, r.Kind == Refused:
		return true
	case r.Momentary:
		return false
	case r.Kind != Failed:
		tags = r.Entry.Tags
	}
	return r.tick >= arrival || e.chain.Current(r.tick, tags)
}

// board returns the flight to wait on, or else the result that is known without one.
func (e *Engine) board(id digest, j Job) (f *flight, leads bool, known Result) {
	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, private := e.private.get(id, now); private || e.ctx.Err() != nil {
		return nil, false, Result{Kind: Private}
	}
	if r, ok := e.backingOff(id, j.Tags, now); ok {
		return nil, false, r
	}
	if e.waiters >= MaxWaiters {
		return nil, false, Result{Kind: Refused, Err: ErrCrowded}
	}
	// A flight that began before one of its tags was invalidated is superseded.
	if f = e.flights[id]; f == nil || !e.chain.Current(f.tick, f.Tags) {
		f, leads = e.launch(id, j), true
	} else {
		f.joined++
	}
	f.waiting++
	e.waiters++
	return f, leads, Result{}
}

func (e *Engine) await(ctx context.Context, f *flight) (r Result) {
	select {
	case <-f.done:
		r = f.result
	case <-ctx.Done():
		r = Result{Kind: Refused, Err: ctx.Err()}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	f.waiting--
	e.waiters--
	return r
}

// Refresh reloads a key in the background, unless it has a flight already or
// its last loads failed.
func (e *Engine) Refresh(j Job) {
	id, now := digest(sha256.Sum256(j.Key)), time.Now()
	e.mu.Lock()
	if _, backingOff := e.backingOff(id, j.Tags, now); backingOff || e.flights[id] != nil || e.ctx.Err() != nil {
		e.mu.Unlock()
		return
	}
	f := e.launch(id, j)
	f.refresh = true
	e.mu.Unlock()
	if f.prepare() {
		go f.fly()
	}
}

// Alone loads a key for one request, on its goroutine. If the answer can be
// stored after all, it is, and the key's requests share flights again.
func (e *Engine) Alone(ctx context.Context, j Job) Result {
	f := &flight{Job: j, engine: e, id: sha256.Sum256(j.Key), tick: e.chain.Now()}
	r := f.load(ctx, f.tick, e.chain.Stamp(f.tick, j.Tags))
	e.mu.Lock()
	defer e.mu.Unlock()
	e.learn(f.id, r)
	if r.Kind == Stored && e.ctx.Err() == nil {
		e.tasks.Go(func() { f.publish(r, nil) })
	}
	return r
}

// Crowds yields the keys in flight and how many requests wait on each, besides
// the leader. The loop's body must not call the engine.
func (e *Engine) Crowds() iter.Seq2[[]byte, int] {
	return func(yield func([]byte, int) bool) {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, f := range e.flights {
			if !yield(f.Key, min(f.joined, f.waiting)) {
				return
			}
		}
	}
}
