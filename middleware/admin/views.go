package admin

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/breakwater/breakwater/middleware"
)

const maxHotKeys = 1000

func (h *Handler) stats(*http.Request) reply { return jsonReply(http.StatusOK, h.guard.Stats()) }

func (h *Handler) hotKeys(r *http.Request) reply {
	n, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("n"), "20"))
	if err != nil || n < 1 || n > maxHotKeys {
		return refuse(http.StatusBadRequest, "n must be a number from 1 to %d.", maxHotKeys)
	}
	return jsonReply(http.StatusOK, h.guard.HotKeys(n))
}

func (h *Handler) diagnosis(*http.Request) reply {
	findings := examine(h.history.oldest(), h.guard.Stats())
	return jsonReply(http.StatusOK, struct {
		Diagnosis
		Findings []finding `json:"findings"`
	}{summarize(findings), findings})
}

func pipelineNames(stats middleware.Stats, want func(middleware.PipelineStats) bool) (names []string) {
	for _, p := range stats.Pipelines {
		if want(p) {
			names = append(names, p.Name)
		}
	}
	return names
}
