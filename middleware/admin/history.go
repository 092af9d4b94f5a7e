package admin

import (
	"sync"
	"time"

	"github.com/breakwater/breakwater/middleware"
)

const historySeconds = 10

// history keeps recent snapshots, so that the first look at an incident has a diagnosis.
type history struct {
	mu        sync.Mutex
	snapshots []middleware.Stats // oldest first
}

func (h *history) add(s middleware.Stats) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.snapshots = append(h.snapshots, s); len(h.snapshots) > historySeconds {
		h.snapshots = h.snapshots[1:]
	}
}

func (h *history) oldest() middleware.Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.snapshots[0]
}

func (h *Handler) sample() {
	for second := time.Tick(time.Second); ; {
		select {
		case <-second:
			h.history.add(h.guard.Stats())
		case <-h.ctx.Done():
			return
		}
	}
}
