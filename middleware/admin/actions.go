package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/breakwater/breakwater/middleware"
)

const (
	maxDegrade = 24 * time.Hour
	// rebuildWait is how long a request waits for a scan, which then goes on without it.
	rebuildWait = 5 * time.Second
)

type invalidation struct {
	Tags      []string `json:"tags"`
	Paths     []string `json:"paths"`
	Pipelines []string `json:"pipelines"`
}

func (invalidation) example() string {
	return `{"tags":["product:42"],"paths":["/products/42"],"pipelines":["products"]}`
}

// invalidate does all that it is asked, or refuses and does none of it.
func (h *Handler) invalidate(r *http.Request, o invalidation) reply {
	switch n := len(o.Tags) + len(o.Paths) + len(o.Pipelines); {
	case n == 0:
		return refuse(http.StatusBadRequest, "There is nothing to invalidate. Send JSON like %s.", o.example())
	case n > maxItems:
		return refuse(http.StatusRequestEntityTooLarge, "Send at most %d tags, paths and pipelines at a time.", maxItems)
	case slices.ContainsFunc(o.Tags, func(tag string) bool { return strings.TrimSpace(tag) == "" }):
		return refuse(http.StatusBadRequest, "One of the tags is empty.")
	}
	known := h.pipelineNames(func(middleware.PipelineStats) bool { return true })
	for _, name := range o.Pipelines {
		if !slices.Contains(known, name) {
			return unknown("pipeline", name, known)
		}
	}
	ctx := r.Context()
	err := h.guard.InvalidatePaths(ctx, o.Paths...) // first, as only it can refuse
	if err != nil && !errors.Is(err, middleware.ErrPending) {
		return refuse(http.StatusBadRequest, "%v", err)
	}
	return outcome(errors.Join(err, h.guard.Invalidate(ctx, o.Tags...), h.guard.InvalidatePipelines(ctx, o.Pipelines...)))
}

type degradation struct {
	Pipeline string `json:"pipeline"`
	For      string `json:"for"`
}

func (degradation) example() string { return `{"pipeline":"products","for":"5m"}` }

func (h *Handler) degrade(r *http.Request, o degradation) reply {
	known := h.pipelineNames(func(p middleware.PipelineStats) bool { return p.Breaker != nil })
	if !slices.Contains(known, o.Pipeline) {
		return unknown("pipeline with a Cache, Breaker or Fallback", o.Pipeline, known)
	}
	d, err := time.ParseDuration(strings.TrimSpace(o.For))
	if err != nil || d < 0 || d > maxDegrade {
		return refuse(http.StatusBadRequest, `"for" must be a duration of up to 24h, such as "5m", or "0" to end the degradation.`)
	}
	return outcome(h.guard.Degrade(r.Context(), o.Pipeline, d))
}

type rebuilding struct {
	Filter string `json:"filter"`
}

func (rebuilding) example() string { return `{"filter":"product-ids"}` }

func (h *Handler) rebuild(r *http.Request, o rebuilding) reply {
	var known []string
	for _, f := range h.guard.Stats().Filters {
		known = append(known, f.Name)
	}
	if !slices.Contains(known, o.Filter) {
		return unknown("filter", o.Filter, known)
	}
	ctx, cancel := context.WithTimeout(r.Context(), rebuildWait)
	defer cancel()
	err := h.guard.RebuildFilter(ctx, o.Filter)
	if err != nil && errors.Is(err, ctx.Err()) {
		return pending("The scan goes on. The filter's last_rebuild or last_error in /stats changes when it ends.")
	}
	return outcome(err)
}

func (h *Handler) pipelineNames(want func(middleware.PipelineStats) bool) (names []string) {
	for _, p := range h.guard.Stats().Pipelines {
		if want(p) {
			names = append(names, p.Name)
		}
	}
	return names
}

func unknown(kind, name string, known []string) reply {
	return refuse(http.StatusBadRequest, "There is no %s named %.80q; this instance has [%s].", kind, name, strings.Join(known, ", "))
}

// outcome reports the error of an action that was valid.
func outcome(err error) reply {
	switch {
	case err == nil:
		return done()
	case errors.Is(err, middleware.ErrPending):
		return pending("It holds on this instance. Redis has not taken it yet; the other instances follow when it does.")
	}
	return refuse(http.StatusInternalServerError, "%v", err)
}
