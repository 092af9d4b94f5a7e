package clientip

import (
	"slices"
	"strings"
	"testing"
)

func TestNetworksHoldTheirClientsHoweverTheyAreSpelled(t *testing.T) {
	for _, c := range []struct{ entry, canonical, inside, outside string }{
		{" 203.0.113.0/24 ", "203.0.113.0/24", "203.0.113.255:80", "203.0.114.0:80"},
		{"203.0.113.9/24", "203.0.113.0/24", "[::ffff:203.0.113.1]:80", "[2001:db8::1]:80"},
		{"203.0.113.9:4711", "203.0.113.9", "[64:ff9b::203.0.113.9]:80", "203.0.113.8:80"},
		{"::ffff:203.0.113.0/120", "203.0.113.0/24", "203.0.113.1:80", "203.0.112.1:80"},
		{"[2001:DB8::1]:443", "2001:db8::/64", "[2001:db8::ffff:2]:80", "[2001:db8:0:1::1]:80"},
		{"2001:db8::1/128", "2001:db8::/64", "[2001:db8::2]:80", "[2001:db8:0:1::1]:80"},
		{"2001:db8::/32", "2001:db8::/32", "[2001:db8:ffff::1]:80", "[2001:db9::1]:80"},
		{"::/0", "::/0", "[::1]:80", "192.0.2.1:80"},
		{"0.0.0.0/0", "0.0.0.0/0", "192.0.2.1:80", "@"},
	} {
		networks, err := ParseNetworks([]string{c.entry, c.canonical})
		if err != nil || !slices.Equal(networks.Strings(), []string{c.canonical}) {
			t.Errorf("%q: got %v, %v; want %s", c.entry, networks, err, c.canonical)
		}
		if !networks.Contains(client(t, nil, c.inside)) || networks.Contains(client(t, nil, c.outside)) {
			t.Errorf("%q must hold %s and not %s", c.entry, c.inside, c.outside)
		}
	}
}

func TestABadNetworkIsNamed(t *testing.T) {
	for _, entry := range []string{"", "unknown", "203.0.113.0/33", "203.0.113.*", "203.0.113", "shop.example"} {
		if _, err := ParseNetworks([]string{"192.0.2.1", entry}); err == nil || !strings.HasPrefix(err.Error(), "[1]") {
			t.Errorf("%q: got %v", entry, err)
		}
	}
}

func TestAClientsNameIsANetworkThatHoldsIt(t *testing.T) {
	for peer, want := range map[string]string{"192.0.2.1:80": "192.0.2.1", "[2001:db8::1]:80": "2001:db8::/64"} {
		key := client(t, nil, peer)
		if networks, _ := ParseNetworks([]string{key.String()}); key.String() != want || !networks.Contains(key) {
			t.Errorf("%s is named %s, want %s", peer, key, want)
		}
	}
}
