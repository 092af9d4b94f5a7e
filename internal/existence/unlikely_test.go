package existence

import "testing"

func TestOnlyIDsThatPassOutOfDoubtAreUnlikely(t *testing.T) {
	p := newPair(t, "1")
	if p.b.Unlikely("7") {
		t.Error("an id that the filter refuses is called unlikely")
	}
	p.cut(t)
	if p.b.Unlikely("1") || !p.b.Unlikely("7") {
		t.Errorf("while cut off: a known id: %t; an unknown one: %t", p.b.Unlikely("1"), p.b.Unlikely("7"))
	}
}
