package metrics

import "github.com/breakwater/breakwater/middleware"

func outboxFamilies() []family[middleware.OutboxStats] {
	type stats = middleware.OutboxStats
	return []family[stats]{
		{desc("outbox_backlog_rows", "Rows of the outbox that Redis has yet to take, counted up to 100,000.", "table"),
			func(o stats, s series) { s.gauge(float64(o.Backlog)) }},
		{desc("outbox_lag_seconds", "Time since this instance last knew the outbox to have no backlog.", "table"),
			func(o stats, s series) { s.gauge(o.Lag) }},
		{desc("outbox_failing", "1 while polling the outbox fails.", "table"),
			func(o stats, s series) { s.flag(o.Error != "") }},
	}
}
