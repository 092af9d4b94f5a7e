package middleware

import (
	"net/http"
	"sync/atomic"

	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/internal/chain"
	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/tally"
	"github.com/breakwater/breakwater/internal/validate"
)

// A request is the state of one trip down a pipeline. It is pooled, so nothing
// that can outlive the trip may use it.
type request struct {
	trip

	// What stays between trips, so that a hit allocates nothing.
	lane     uint32
	values   []validate.Value // canonical parameters
	cacheKey []byte
	scratch  chain.Scratch
	pad      pad
}

type trip struct {
	p *Pipeline
	x adapter.Exchange
	r *http.Request
	w http.ResponseWriter

	now    int64 // Unix milliseconds; read again after any wait
	budget link.Budget

	content   []byte // the body, as far as it has been read
	bodyState bodyState
	charged   bool // to the miss budget
	ran       bool
	forkable  *bool // nil until asked
	sending   int   // bytes of a buffered answer

	outcome tally.Outcome
	tier    chain.Tier    // of a hit
	null    bool          // of a hit
	why     reason.Reason // of a bypass
}

// requestMaker returns a sync.Pool's New. Each request gets its own lane of counters.
func requestMaker() func() any {
	var lanes atomic.Uint32
	return func() any { return &request{lane: lanes.Add(1)} }
}

func (p *Pipeline) begin(x adapter.Exchange) *request {
	q := p.guard.requests.Get().(*request)
	q.p, q.x, q.r, q.w = p, x, x.Request(), x.Writer()
	q.now, q.budget = p.guard.clock.now(), link.Budget(p.guard.config.RedisBudget)
	return q
}

// end counts the request, exactly once, however it ended.
func (q *request) end() {
	g := q.p.guard
	q.count()
	if q.sending > 0 {
		g.sending.Add(-int64(q.sending))
	}
	if q.content != nil {
		g.buffered.Add(-int64(len(q.content)))
	}
	q.trip, q.values, q.cacheKey = trip{}, q.values[:0], q.cacheKey[:0]
	g.requests.Put(q)
}

func (q *request) tick() { q.now = q.p.guard.clock.now() }

// detachable reports whether the handler may run on a copy of the framework's
// context, and so outlive the request. The answer holds for the whole trip.
func (q *request) detachable() bool {
	if q.forkable == nil {
		q.forkable = new(!q.p.noDetach && q.x.Forkable())
	}
	return *q.forkable
}

// isWrite reports whether the method is unsafe (RFC 9110 §9.2.1).
func (q *request) isWrite() bool {
	switch q.r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	case http.MethodPost:
		return q.p.cache == nil || !q.p.cache.ReadOnlyPOST
	}
	return true
}
