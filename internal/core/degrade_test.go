package core

import (
	"encoding/json"
	"testing"

	"github.com/breakwater/breakwater/internal/tag"
)

// Instances of two releases share these bytes.
const (
	goldenSwitchTopic = "degrade"
	goldenSwitchOrder = `{"pipeline":"products","issued":1700000000000,"until":1700000300000}`
)

func TestSwitchOrderKeepsItsBytes(t *testing.T) {
	body, err := json.Marshal(switchOrder{Pipeline: "products", Issued: 1700000000000, Until: 1700000300000})
	if err != nil || string(body) != goldenSwitchOrder || switchTopic != goldenSwitchTopic {
		t.Errorf("got %s on the topic %q, %v", body, switchTopic, err)
	}
}

func TestTheLatestReadableSwitchOrderWins(t *testing.T) {
	var s switches
	for _, c := range []struct {
		body  string
		until int64
	}{
		{goldenSwitchOrder, 1700000300000},
		{`{"pipeline":"products","issued":1699999999999,"until":0}`, 1700000300000},
		{`{"pipeline":"products","issued":1700000000001,"unt`, 1700000300000},
		{`{"pipeline":"products","issued":1700000000001,"until":0,"added_later":true}`, 0},
		{goldenSwitchOrder, 0},
	} {
		s.Receive(tag.Stamp{}, []byte(c.body))
		if got := s.get("products").until.Load(); got != c.until {
			t.Errorf("after %s: until %d, want %d", c.body, got, c.until)
		}
	}
}
