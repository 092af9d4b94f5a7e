package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

func (h *Handler) authorized(r *http.Request) bool {
	// Digests have one length, so the comparison does not reveal the token's.
	if token := bearer(r); token != "" {
		got, want := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(h.config.Token))
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			return true
		}
	}
	return h.config.Authorize != nil && h.config.Authorize(r)
}

// bearer returns the request's Bearer token, or "".
func bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
