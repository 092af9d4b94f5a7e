package origin

import "container/list"

// A queue holds the calls that wait for the origin, oldest first. It is not
// safe for concurrent use.
type queue struct {
	waiters list.List // of *waiter
}

type waiter struct {
	breaker *Breaker
	call    Call
	wake    chan struct{} // holds one signal, so that none is lost between two waits
	place   *list.Element

	// One of these is set when it leaves the queue.
	permit *Permit
	err    error
}

func (w *waiter) queued() bool { return w.permit == nil && w.err == nil }

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (q *queue) len() int { return q.waiters.Len() }

func (q *queue) push(w *waiter) { w.place = q.waiters.PushBack(w) }

func (q *queue) remove(w *waiter) { q.waiters.Remove(w.place) }

// first returns the oldest waiter that ok accepts, or nil.
func (q *queue) first(ok func(*waiter) bool) *waiter {
	for e := q.waiters.Front(); e != nil; e = e.Next() {
		if w := e.Value.(*waiter); ok(w) {
			return w
		}
	}
	return nil
}
