package middleware

import (
	"net/http"
	"strings"

	"github.com/breakwater/breakwater/internal/reason"
)

// key builds the request's key, or says why it must go past the cache.
func (q *request) key() (why reason.Reason, cacheable bool) {
	c := q.p.cache
	if c == nil {
		return "", false
	}
	if why = q.unfit(); why != "" {
		return why, false
	}
	if c.Skip != nil && c.Skip(q.WithValues()) {
		return reason.Skip, false
	}

	var partition string
	switch {
	case c.Partition != nil:
		if partition = c.Partition(q.WithValues()); partition == "" {
			return reason.Partition, false
		}
	case !c.Public && q.hasCredentials():
		return reason.Credentials, false
	}

	if q.cacheKey, cacheable = c.key.Append(q.cacheKey[:0], q.r, partition, q.content); !cacheable {
		return reason.KeyLength, false
	}
	return "", true
}

// unfit finds what asks for something other than the resource, or would reach
// the handler without being in the key.
func (q *request) unfit() reason.Reason {
	r := q.r
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		if len(q.content) > 0 || r.ContentLength > 0 {
			return reason.Body
		}
	case http.MethodPost:
		usedUp := len(q.content) == 0 && r.ContentLength != 0 // by earlier middleware
		if usedUp || q.bodyState == bodyTooLong {
			return reason.Body
		}
	default:
		return reason.Method
	}
	if len(r.Header) == 0 {
		return ""
	}
	// Some clients offer HTTP/2 with every request; the handler never sees that happen.
	if upgrade := r.Header["Upgrade"]; len(upgrade) > 0 && !strings.EqualFold(upgrade[0], "h2c") {
		return reason.Upgrade
	}
	if len(r.Header["If-Match"]) > 0 || len(r.Header["If-Unmodified-Since"]) > 0 {
		return reason.Precondition // only an origin may judge these (RFC 9111 §4.3.2)
	}
	if ranges := r.Header["Range"]; len(ranges) > 0 && !strings.HasPrefix(ranges[0], "bytes=") {
		return reason.Range
	}
	return ""
}

func (q *request) hasCredentials() bool {
	if len(q.r.Header) > 0 {
		for _, name := range q.p.cache.credentials {
			if len(q.r.Header[name]) > 0 {
				return true
			}
		}
	}
	return q.r.TLS != nil && len(q.r.TLS.PeerCertificates) > 0
}
