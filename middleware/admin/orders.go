package admin

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/breakwater/breakwater/middleware"
)

const maxOrderTime = 24 * time.Hour

type degradeRequest struct {
	Pipeline string `json:"pipeline"`
	For      string `json:"for"`
}

func (degradeRequest) example() string { return `{"pipeline":"products","for":"5m"}` }

func (h *Handler) degrade(r *http.Request, o degradeRequest) reply {
	known := pipelineNames(h.guard.Stats(), func(p middleware.PipelineStats) bool { return p.Breaker != nil })
	if !slices.Contains(known, o.Pipeline) {
		return unknown("pipeline with a Cache, Breaker or Fallback", o.Pipeline, known)
	}
	return giveOrder(o.For, func(d time.Duration) error { return h.guard.Degrade(r.Context(), o.Pipeline, d) })
}

type limitRequest struct {
	Pipeline string `json:"pipeline"`
	middleware.Limit
	For string `json:"for"`
}

func (limitRequest) example() string {
	return `{"pipeline":"products","per_ip":"5-S","max_concurrent":8,"block":["203.0.113.0/24"],"for":"10m"}`
}

func (h *Handler) limit(r *http.Request, o limitRequest) reply {
	known := pipelineNames(h.guard.Stats(), func(middleware.PipelineStats) bool { return true })
	if !slices.Contains(known, o.Pipeline) {
		return unknown("pipeline", o.Pipeline, known)
	}
	return giveOrder(o.For, func(d time.Duration) error { return h.guard.Limit(r.Context(), o.Pipeline, o.Limit, d) })
}

// jsonNames turns the settings that a Go error names into the fields that the operator sent.
var jsonNames = strings.NewReplacer("breakwater: ", "", "Limit.", "", "PerIP", "per_ip", "MaxConcurrent", "max_concurrent", "Block", "block")

func giveOrder(duration string, give func(time.Duration) error) reply {
	d, err := time.ParseDuration(strings.TrimSpace(duration))
	if err != nil || d < 0 || d > maxOrderTime {
		return refuse(http.StatusBadRequest, `"for" must be a duration of up to 24h, such as "5m", or "0" to end the order in force.`)
	}
	if err = give(d); err != nil && !errors.Is(err, middleware.ErrPending) {
		return refuse(http.StatusBadRequest, "Nothing was changed: %s.", jsonNames.Replace(err.Error()))
	}
	return outcome(err)
}
