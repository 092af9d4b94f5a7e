package cachekey_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/breakwater/breakwater/internal/cachekey"
)

func TestSpellingsOfOneAcceptEncodingAreOneVariant(t *testing.T) {
	groups := [][][]string{
		{nil},
		{{""}, {" , "}},
		{{"gzip"}, {"GZIP"}, {"gzip, gzip"}, {"gzip;q=1"}, {" gzip\t; Q=1.000"}},
		{{"gzip, br"}, {"br,gzip"}, {"br", "gzip"}},
		{{"gzip;q=0"}, {"gzip; q=0.0"}},
		{{"gzip;q=0.5"}, {"gzip;q=0.500"}},
		{{"gzip;q=10"}},
		{{"g zip"}},
	}
	seen := map[cachekey.Variant]int{}
	for i, group := range groups {
		for _, lines := range group {
			v := cachekey.VariantOf("Accept-Encoding", http.Header{"Accept-Encoding": lines})
			if first, ok := seen[v]; ok && first != i {
				t.Errorf("%q is taken for %q", lines, groups[first][0])
			}
			seen[v] = i
		}
		if len(seen) != i+1 {
			t.Fatalf("%q are not one variant", group)
		}
	}
}

func TestOtherHeadersMatchExactlyOnceTheirLinesAreJoined(t *testing.T) {
	variant := func(a, b []string) cachekey.Variant { return cachekey.VariantOf("A,B", http.Header{"A": a, "B": b}) }
	x, empty := []string{"x"}, []string{""}
	distinct := map[cachekey.Variant]bool{
		variant(nil, nil): true, variant(empty, nil): true, variant(x, nil): true, variant(nil, x): true, variant([]string{"X"}, nil): true,
	}
	if len(distinct) != 5 {
		t.Errorf("%d variants, want 5", len(distinct))
	}
	if variant([]string{"1", "2"}, nil) != variant([]string{"1, 2"}, nil) {
		t.Error("two lines differ from their combination")
	}
}

func TestEachVariantProbesDistinctSlotsOfABoundedSet(t *testing.T) {
	all := map[string]bool{}
	for i := range 1000 {
		v, own := cachekey.VariantOf("A", http.Header{"A": {strconv.Itoa(i)}}), map[string]bool{}
		for probe := range cachekey.Probes {
			key := string(v.AppendSlot([]byte("key"), probe))
			own[key], all[key] = true, true
		}
		if len(own) != cachekey.Probes {
			t.Fatalf("variant %d probes %d slots", i, len(own))
		}
	}
	if len(all) != cachekey.Slots {
		t.Errorf("%d slots, want %d", len(all), cachekey.Slots)
	}
}
