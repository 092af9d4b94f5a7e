package outbox

import (
	"log/slog"
	"sync"
	"time"

	"github.com/breakwater/breakwater/internal/core"
)

const behindAfter = 10 * time.Second

// status is how an outbox is doing. It logs each change of state once.
type status struct {
	table  string
	logger *slog.Logger

	mu      sync.Mutex // guards the rest
	backlog int
	emptyAt time.Time // every row committed before this has been delivered
	err     error
	behind  bool
}

func newStatus(table string, logger *slog.Logger) *status {
	return &status{table: table, logger: logger, emptyAt: time.Now()}
}

func (s *status) setBacklog(rows int, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog = rows; rows == 0 {
		s.emptyAt = at
	}
}

// report records the outcome of a poll.
func (s *status) report(err error) {
	s.mu.Lock()
	wasFailing, wasBehind := s.err != nil, s.behind
	behind, backlog := time.Since(s.emptyAt) > behindAfter, s.backlog
	s.err, s.behind = err, behind
	s.mu.Unlock()

	switch {
	case err != nil && !wasFailing:
		s.logger.Error("outbox is failing; changes to the database may not reach the cache", "error", err)
	case err == nil && behind && (!wasBehind || wasFailing):
		s.logger.Warn("outbox is behind", "backlog", backlog)
	case err == nil && !behind && (wasBehind || wasFailing):
		s.logger.Info("outbox has recovered")
	}
}

func (s *status) stats() core.OutboxStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := core.OutboxStats{Table: s.table, Backlog: s.backlog, Lag: time.Since(s.emptyAt).Seconds()}
	if s.err != nil {
		stats.Error = s.err.Error()
	}
	return stats
}
