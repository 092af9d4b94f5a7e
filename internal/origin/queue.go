package origin

import "container/list"

// A queue holds the calls that wait for the origin, oldest first. Nothing is
// handed to a waiter: the first is woken and helps itself, so one that gives up
// at that moment has nothing to give back. It is not safe for concurrent use.
type queue struct {
	waiters list.List // of *waiter
}

type waiter struct {
	wake    chan struct{} // holds one signal, so that none is lost between two waits
	place   *list.Element
	refused bool // the circuit opened
}

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (q *queue) len() int { return q.waiters.Len() }

func (q *queue) isFirst(w *waiter) bool { return q.waiters.Front() == w.place }

func (q *queue) join() *waiter {
	w := &waiter{wake: make(chan struct{}, 1)}
	w.place = q.waiters.PushBack(w)
	return w
}

// leave removes w, if it is still there, and passes on its turn.
func (q *queue) leave(w *waiter) {
	first := q.isFirst(w)
	q.waiters.Remove(w.place)
	if first {
		q.wakeFirst()
	}
}

func (q *queue) wakeFirst() {
	if first := q.waiters.Front(); first != nil {
		first.Value.(*waiter).signal()
	}
}

func (q *queue) refuseAll() {
	for q.len() > 0 {
		w := q.waiters.Remove(q.waiters.Front()).(*waiter)
		w.refused = true
		w.signal()
	}
}
