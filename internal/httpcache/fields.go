package httpcache

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/breakwater/breakwater/internal/entry"
)

// Header returns fields as a header. The two share their values.
func Header(fields []entry.Field) http.Header {
	h := make(http.Header, len(fields))
	for _, f := range fields {
		name := http.CanonicalHeaderKey(f.Name)
		h[name] = append(slices.Clip(h[name]), f.Values...)
	}
	return h
}

// EndToEnd returns the fields that may be kept (RFC 9111 §3.1). Age is left out
// too: it is worked out for each hit.
func EndToEnd(fields []entry.Field, h http.Header) []entry.Field {
	drop := []string{
		"Age", "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authentication-Info",
		"Proxy-Authorization", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
	}
	for name := range Members(h["Connection"]) {
		drop = append(drop, http.CanonicalHeaderKey(name))
	}
	return slices.DeleteFunc(slices.Clone(fields), func(f entry.Field) bool {
		return slices.Contains(drop, http.CanonicalHeaderKey(f.Name))
	})
}

// Vary returns the request headers that an answer depends on: canonical, sorted
// and joined by commas. An encoded body depends on Accept-Encoding, said or not.
func Vary(h http.Header) string {
	var names []string
	for name := range Members(h["Vary"]) {
		names = append(names, http.CanonicalHeaderKey(name))
	}
	if h.Get("Content-Encoding") != "" {
		names = append(names, "Accept-Encoding")
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ",")
}

// ETag returns a strong validator for a body.
func ETag(body []byte) string {
	sum := sha256.Sum256(body)
	return `"` + base64.RawURLEncoding.EncodeToString(sum[:12]) + `"`
}

// Condition makes a request ask whether e is still current, if the origin gave
// it a validator, and reports whether it did.
func Condition(h http.Header, e *entry.Entry) (conditional bool) {
	if etag := e.Value("Etag"); etag != "" && !e.MadeETag {
		h.Set("If-None-Match", etag)
		conditional = true
	}
	if modified := e.Value("Last-Modified"); modified != "" {
		h.Set("If-Modified-Since", modified)
		conditional = true
	}
	return conditional
}

// Freshen returns e's fields as updated by those of a 304 (RFC 9111 §3.2).
// Fields that describe the stored bytes stay, and the old Date goes.
func Freshen(e *entry.Entry, update []entry.Field) []entry.Field {
	update = slices.DeleteFunc(slices.Clone(update), func(f entry.Field) bool {
		return len(f.Values) == 0 || f.Name == "Content-Length" || f.Name == "Content-Encoding" || f.Name == "Content-Range"
	})
	kept := slices.DeleteFunc(slices.Clone(e.Fields), func(f entry.Field) bool {
		return f.Name == "Date" || f.Name == "Etag" && e.MadeETag ||
			slices.ContainsFunc(update, func(u entry.Field) bool { return u.Name == f.Name })
	})
	return append(kept, update...)
}

// Conditions are the request headers that ask for less than the whole answer.
var Conditions = [...]string{"If-None-Match", "If-Modified-Since", "Range", "If-Match", "If-Unmodified-Since", "If-Range"}

// Conditional reports whether a request carries one of Conditions that counts by itself.
func Conditional(h http.Header) bool {
	return len(h) > 0 && (h["If-None-Match"] != nil || h["If-Modified-Since"] != nil || h["Range"] != nil ||
		h["If-Match"] != nil || h["If-Unmodified-Since"] != nil)
}
