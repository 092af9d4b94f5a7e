package cachekey

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// countedQuery returns the pairs that count, as they were sent.
func (s *Spec) countedQuery(query string) string {
	if s.Query == nil || query == "" {
		return query
	}
	return keep(query, "&", func(pair string) bool { return slices.Contains(s.Query, queryName(pair)) })
}

// countedCookies returns the cookies that count, as one Cookie header.
func (s *Spec) countedCookies(h http.Header) string {
	if len(s.Cookies) == 0 {
		return ""
	}
	return strings.TrimSpace(keep(strings.Join(h["Cookie"], "; "), ";", func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(s.Cookies, strings.TrimSpace(name))
	}))
}

// keep filters a separated list. It allocates only if it drops something.
func keep(list, separator string, counts func(string) bool) string {
	var few [8]string
	kept, dropped := few[:0], false
	for item := range strings.SplitSeq(list, separator) {
		if counts(item) {
			kept = append(kept, item)
		} else {
			dropped = true
		}
	}
	if !dropped {
		return list
	}
	return strings.Join(kept, separator)
}

// appendSortedQuery sorts by name. The values of one name keep their order,
// which handlers can see.
func appendSortedQuery(key []byte, query string) []byte {
	if strings.IndexByte(query, '&') < 0 {
		return append(key, query...)
	}
	type pair struct{ name, text string }
	var few [16]pair
	pairs := few[:0]
	for text := range strings.SplitSeq(query, "&") {
		pairs = append(pairs, pair{queryName(text), text})
	}
	slices.SortStableFunc(pairs, func(a, b pair) int { return strings.Compare(a.name, b.name) })
	for _, p := range pairs {
		key = append(append(key, p.text...), '&')
	}
	return key[:len(key)-1]
}

func queryName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	if decoded, err := url.QueryUnescape(name); err == nil {
		return decoded
	}
	return name
}
