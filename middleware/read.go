package middleware

import (
	"net/http"

	"github.com/breakwater/breakwater/internal/cachekey"
	"github.com/breakwater/breakwater/internal/chain"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/reason"
	"github.com/breakwater/breakwater/internal/tally"
)

// read answers from the cache or through it. Where a key turns out to hold
// another variant, that variant's Vary leads to the next key to try.
func (q *request) read() {
	plain := len(q.cacheKey)
	for probe := range cachekey.Probes + 1 {
		other := q.readKey()
		if other == nil {
			return
		}
		q.cacheKey = cachekey.VariantOf(other.Vary, q.r.Header).AppendSlot(q.cacheKey[:plain], probe)
	}
	q.bypass(reason.Variants)
}

// readKey answers, or returns the other variant that it met.
func (q *request) readKey() (other *entry.Entry) {
	found := q.p.guard.memory.Get(q.cacheKey, q.now, &q.scratch)
	switch {
	case found.Entry == nil:
	case !selects(q.r.Header, found.Entry):
		return found.Entry
	case found.MaybeStale && (found.NeverStale || !q.detachable()):
	case q.now < found.Revalidate:
		q.hit(found)
		return nil
	}
	return q.load()
}

// hit answers with an entry that is fresh, or may be served while it reloads.
func (q *request) hit(found chain.Found) {
	if found.Null && !q.affords() {
		return
	}
	stale := found.MaybeStale || q.now >= found.Fresh
	if stale || found.Hot && q.now >= found.Refresh {
		q.refresh()
	}
	if stale && !found.Null {
		q.outcome = tally.Stale
		q.answer(found.Entry, statusStale)
		return
	}
	q.outcome, q.tier, q.null = tally.Hit, found.Tier, found.Null
	q.answer(found.Entry, statusHit)
}

// standIn answers with the key's old entry when there is no new one to be had,
// and reports whether it could.
func (q *request) standIn() bool {
	found := q.p.guard.memory.Get(q.cacheKey, q.now, &q.scratch)
	if found.Entry == nil || found.NeverStale || q.now >= max(found.IfError, found.Revalidate) || !selects(q.r.Header, found.Entry) {
		return false
	}
	q.outcome = tally.Stale
	q.answer(found.Entry, statusStandIn)
	return true
}

// selects reports whether a request with header h asks for e's variant.
func selects(h http.Header, e *entry.Entry) bool {
	return cachekey.Matches(e.Vary, e.Variant, h)
}
