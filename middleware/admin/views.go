package admin

import (
	"cmp"
	"net/http"
	"strconv"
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
	return jsonReply(http.StatusOK, Diagnose(h.history.oldest(), h.guard.Stats()))
}
