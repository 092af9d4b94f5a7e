package cachekey

import (
	"cmp"
	"crypto/sha256"
	"net/http"
	"slices"
	"strings"
)

// A URL's first variant is stored under its plain key, and tells other requests
// which headers matter. They try up to Probes of Slots further keys, chosen by
// their own values. That bounds the variants of a URL across the whole fleet
// without anyone keeping a list.
const (
	Slots  = 64
	Probes = 4
)

// Variant is the digest of a request's values for the headers that an answer varies on.
type Variant [sha256.Size]byte

// VariantOf returns the variant that h selects among the comma-separated names.
func VariantOf(names string, h http.Header) Variant {
	var few [256]byte
	b := appendText(few[:0], names)
	for name := range strings.SplitSeq(names, ",") {
		switch lines := h[name]; {
		case name == "Accept-Encoding" && lines != nil:
			b = appendCodings(append(b, 1), lines)
		case lines != nil:
			b = appendText(append(b, 1), strings.Join(lines, ", "))
		default:
			b = append(b, 0)
		}
	}
	return sha256.Sum256(b)
}

// AppendSlot turns a plain key into the key that v tries at the given probe.
func (v Variant) AppendSlot(key []byte, probe int) []byte {
	return append(key, (v[0]+byte(probe)*(v[1]|1))%Slots)
}

// appendCodings makes the spellings of one Accept-Encoding equal: case, spaces,
// order, repeats and a weight of 1 say nothing.
func appendCodings(b []byte, lines []string) []byte {
	type weighted struct{ name, weight string }
	var few [8]weighted
	codings := few[:0]
	for _, line := range lines {
		for coding := range strings.SplitSeq(line, ",") {
			name, weight, _ := strings.Cut(strings.ToLower(coding), ";")
			name, weight = strings.Trim(name, " \t"), strings.Trim(weight, " \t")
			if strings.HasPrefix(weight, "q=") && strings.Contains(weight, ".") {
				weight = strings.TrimSuffix(strings.TrimRight(weight, "0"), ".")
			}
			if weight == "q=1" {
				weight = ""
			}
			if name != "" {
				codings = append(codings, weighted{name, weight})
			}
		}
	}
	slices.SortFunc(codings, func(x, y weighted) int {
		return cmp.Or(strings.Compare(x.name, y.name), strings.Compare(x.weight, y.weight))
	})
	for _, c := range slices.Compact(codings) {
		b = appendText(appendText(b, c.name), c.weight)
	}
	return append(b, 0) // no name is empty
}
