package middleware

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/chain"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/httpcache"
	"github.com/breakwater/breakwater/internal/origin"
	"github.com/breakwater/breakwater/internal/ratelimit"
	"github.com/breakwater/breakwater/internal/readthrough"
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/tag"
	"github.com/breakwater/breakwater/internal/tally"
)

// defaultPatience bounds the wait for another instance when the origin has no timeout.
const defaultPatience = 3 * time.Second

// load gets the key from a flight that this request joins or leads, and
// answers with it, or returns the other variant that came of it.
func (q *request) load() (other *entry.Entry) {
	l := q.newLoader(loadShared)
	defer l.leave()
	result := q.p.guard.engine.Do(q.patience(), l.job)
	q.tick()

	switch {
	case result.Kind == readthrough.Declined:
		l.declined()
	case result.Kind == readthrough.Private && !result.Led:
		q.loadAlone()
	case result.Led && l.call.streams == reason.Large && httpcache.Conditional(q.r.Header):
		l.leave() // the client may want only part of this, which the handler can give
		q.loadAlone()
	case result.Led:
		l.deliver(result)
	case result.Kind == readthrough.Failed, result.Kind == readthrough.Refused:
		q.shareFailure(result)
	case !selects(q.r.Header, result.Entry):
		return result.Entry
	case result.Tier != chain.None:
		q.hit(chain.Found{Entry: result.Entry, Tier: result.Tier})
	case !result.Entry.Null || q.affords():
		q.outcome = tally.Collapsed
		q.answer(result.Entry, statusCollapsed)
	}
	return nil
}

// loadAlone is for a key whose answers are personal: its requests do not queue
// behind each other, but are watched for one that can be stored.
func (q *request) loadAlone() {
	l := q.newLoader(loadAlone)
	defer l.leave()
	if !l.Prepare() {
		l.declined()
		return
	}
	result := q.p.guard.engine.Alone(q.r.Context(), l.job)
	q.tick()
	l.deliver(result)
}

// refresh reloads the key in the background, if the origin has room.
func (q *request) refresh() {
	if q.detachable() && q.r.Method != http.MethodHead {
		l := q.newLoader(loadBackground)
		q.p.guard.engine.Refresh(l.job)
		l.leave()
	}
}

// patience returns the context that ends this request's wait. One that lends
// its own context to the handler cannot leave before the handler does.
func (q *request) patience() context.Context {
	if q.detachable() {
		return q.r.Context()
	}
	return context.WithoutCancel(q.r.Context())
}

type loadMode uint8

const (
	loadShared loadMode = iota
	loadAlone
	loadBackground
)

// A loader is one request's offer to load a key: its readthrough.Origin.
type loader struct {
	p    *Pipeline
	q    *request // only for the request's own goroutine
	mode loadMode
	job  readthrough.Job

	// Set by Prepare.
	spent     ratelimit.Verdict // the miss budget, if it declined
	call      *call
	header    http.Header // the request's, out of the handler's reach
	forkable  bool
	outerVary []string

	// Set by Load.
	why         reason.Reason // that the answer is private
	revalidated bool
}

func (q *request) newLoader(mode loadMode) *loader {
	l := &loader{p: q.p, q: q, mode: mode}
	l.job = readthrough.Job{
		Key:      bytes.Clone(q.cacheKey),
		Tags:     q.readTags(),
		Strict:   q.p.cache.Strict,
		Budget:   &q.budget,
		Patience: cmp.Or(q.p.breaker.Timeout(), defaultPatience),
		Origin:   l,
	}
	return l
}

// Prepare forks the request, unless it may not be the one to load.
func (l *loader) Prepare() bool {
	q := l.q
	switch {
	case q.r.Method == http.MethodHead: // its route may have another handler than GET's
		return false
	case l.mode == loadBackground:
		if l.p.degraded.on() || l.p.breaker.Refusal(origin.Call{Class: origin.Refresh}) != nil {
			return false
		}
	default:
		if l.spent = q.charge(); !l.spent.Allowed {
			return false
		}
	}

	l.header, l.forkable = q.r.Header.Clone(), q.detachable()
	l.outerVary = httpcache.OuterVary(q.w.Header())
	l.call = q.newCall(l.holds)
	l.call.background, l.call.renderNotFound = l.mode == loadBackground, true
	l.p.cache.key.Trim(l.call.request)
	if l.mode != loadAlone {
		for _, name := range httpcache.Conditions {
			delete(l.call.request.Header, name)
		}
	}
	return true
}

// declined answers a request that Prepare turned down.
func (l *loader) declined() {
	if q := l.q; q.r.Method == http.MethodHead {
		q.bypass(reason.Head)
	} else if !q.standIn() {
		q.overBudget(l.spent)
	}
}

// Refusal foresees what visit.enter would say.
func (l *loader) Refusal() error {
	if l.p.degraded.on() {
		return ErrDegraded
	}
	return l.p.breaker.Refusal(origin.Call{Key: l.call.key})
}

// Load runs the handler, and says who may have its answer.
func (l *loader) Load(ctx context.Context, old *entry.Entry) readthrough.Result {
	c := l.call
	// To a POST, a validator that matches means 412.
	renewable := old != nil && old.Status == http.StatusOK && c.request.Method == http.MethodGet && selects(l.header, old)
	conditional := renewable && httpcache.Condition(c.request.Header, old)

	switch err := c.execute(ctx); {
	case errors.Is(err, breaker.ErrTimeout):
		return readthrough.Result{Kind: readthrough.Failed, Err: err}
	case err != nil && c.background: // a request that has joined may still queue
		return readthrough.Result{Kind: readthrough.Declined}
	case err != nil:
		return readthrough.Result{Kind: readthrough.Refused, Err: err}
	case c.streams != "":
		return l.private(c.streams)
	}

	var oldTags []tag.Tag
	if conditional && c.answer.Status == http.StatusNotModified {
		c.answer.Status, c.answer.Fields, c.answer.Body = old.Status, httpcache.Freshen(old, c.answer.Fields), old.Body
		l.revalidated, oldTags = true, old.Tags
	}
	return l.judge(oldTags)
}

// Landed counts a flight.
func (l *loader) Landed(waiters int, leaseWait time.Duration) {
	l.p.tally.Waiters.Observe(float64(waiters))
	if leaseWait > 0 {
		l.p.tally.LeaseWait.Observe(leaseWait.Seconds())
	}
}

// deliver answers the request whose own call made the result.
func (l *loader) deliver(result readthrough.Result) {
	q, c := l.q, l.call
	if result.Kind != readthrough.Stored && result.Kind != readthrough.Shared {
		q.deliver(c, result.Err, delivery{why: l.why, cached: true, stripped: l.mode == loadShared})
		return
	}

	q.join(c)
	q.holding(c.answer.Body)
	q.outcome = tally.Miss
	h := q.w.Header()
	capture.Apply(h, result.Entry.Fields)
	if age := (q.now - result.Entry.Born) / 1000; age > 0 {
		h["Age"] = q.p.guard.numerals.of(age)
	}
	switch {
	case result.Kind == readthrough.Shared:
		q.mark(statusMiss)
	case l.revalidated:
		q.mark(statusRevalidated)
	default:
		q.mark(statusStored)
	}
	q.send(result.Entry)
}

// leave tells the call, if there is one, that its request is no longer there.
func (l *loader) leave() {
	if l.call != nil {
		l.call.leave()
	}
}
