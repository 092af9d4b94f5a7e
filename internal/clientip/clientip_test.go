package clientip

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
)

func client(tb testing.TB, proxies []string, peer string, forwarded ...string) Key {
	tb.Helper()
	p, err := ParseProxies(proxies)
	if err != nil {
		tb.Fatal(err)
	}
	return p.Client(peer, http.Header{"X-Forwarded-For": forwarded})
}

func TestSpellingsOfAClientShareAKeyThatNoOtherHas(t *testing.T) {
	clients := [][]string{
		{"192.0.2.1:80", "192.0.2.1:81", "192.0.2.1", "[192.0.2.1]:80", "::ffff:192.0.2.1", "[::ffff:c000:201]:80", "[64:ff9b::192.0.2.1]:80"},
		{"192.0.2.2:80", "64:ff9b::192.0.2.2"},
		{"0.0.0.0:80"},
		{"[2001:db8::1]:80", "2001:DB8::2", "[2001:db8:0:0:ffff::3]", "2001:db8::1:80"},
		{"[2001:db8:0:1::1]:80"},
		{"[fe80::1%eth0]:80", "fe80::1%25eth1", "[fe80::1]:80"},
		{"[::1]:80", "::1"},
		{"@", "", "/run/a.sock", "pipe", "192.0.2.256:80", "192.0.02.1:80", "192.0.2.1:", "192.0.2.1:x", "[::1", "[::1]x", "ff04::1"},
	}
	owners := map[Key]string{}
	for _, spellings := range clients {
		key := client(t, nil, spellings[0])
		if other, taken := owners[key]; taken {
			t.Errorf("%q has the key of %q", spellings[0], other)
		}
		owners[key] = spellings[0]
		for _, s := range spellings {
			if client(t, nil, s) != key || client(t, []string{"10.0.0.0/8"}, s) != key {
				t.Errorf("%q does not have the key of %q", s, spellings[0])
			}
		}
	}
}

func TestForwardedForIsBelievedOnlyAsFarAsProxiesWroteIt(t *testing.T) {
	proxies := []string{"10.0.0.0/8", " 2001:db8:f::1 ", "::ffff:172.16.0.0/108", "fe80::1%eth0", "unix"}
	tests := []struct {
		name, peer string
		lines      []string
		want       string
	}{
		{"untrusted peer", "192.0.2.9:1", []string{"192.0.2.1"}, "192.0.2.9"},
		{"no header", "10.0.0.1:1", nil, "10.0.0.1"},
		{"client's own entry", "10.0.0.1:1", []string{"198.51.100.7, 192.0.2.1"}, "192.0.2.1"},
		{"chain", "10.0.0.1:1", []string{"192.0.2.1,10.0.0.3 ,\t172.16.0.2"}, "192.0.2.1"},
		{"several lines", "10.0.0.1:1", []string{"198.51.100.7", "192.0.2.1, 10.0.0.3", "", "10.0.0.2"}, "192.0.2.1"},
		{"empty elements", "10.0.0.1:1", []string{",192.0.2.1,, "}, "192.0.2.1"},
		{"ports and brackets", "10.0.0.1:1", []string{"[2001:db8::1]:443, 10.0.0.2:80"}, "2001:db8::1"},
		{"mapped proxy", "[::ffff:10.0.0.1]:1", []string{"192.0.2.1"}, "192.0.2.1"},
		{"zoned proxy", "[fe80::1%eth0]:1", []string{"192.0.2.1"}, "192.0.2.1"},
		{"IPv6 proxy", "[2001:db8:f::1]:1", []string{"192.0.2.1"}, "192.0.2.1"},
		{"neighbour of a proxy", "[2001:db8:f::2]:1", []string{"192.0.2.1"}, "2001:db8:f::2"},
		{"only proxies", "10.0.0.1:1", []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		{"junk ends the walk", "10.0.0.1:1", []string{"192.0.2.1, unknown, 10.0.0.2"}, "10.0.0.2"},
		{"junk beyond the client", "10.0.0.1:1", []string{"<b>, 192.0.2.1"}, "192.0.2.1"},
		{"Unix socket", "@", []string{"192.0.2.1"}, "192.0.2.1"},
		{"unreadable peer", "pipe", []string{"192.0.2.1"}, "@"},
	}
	for _, tt := range tests {
		if got, want := client(t, proxies, tt.peer, tt.lines...), client(t, nil, tt.want); got != want {
			t.Errorf("%s: key %x, want %x, that of %s", tt.name, got, want, tt.want)
		}
	}
	if got := client(t, []string{"0.0.0.0/0"}, "@", "192.0.2.1"); got != Unknown {
		t.Errorf(`a Unix peer was believed without "unix": key %x`, got)
	}
}

func TestABadProxyIsNamed(t *testing.T) {
	for _, bad := range []string{"", "proxy.example", "10.0.0.0/33", "10.0.0.1:80", "::ffff:10.0.0.0/8"} {
		_, err := ParseProxies([]string{"unix", bad})
		if err == nil || !strings.HasPrefix(err.Error(), `[1]: "`+bad+`"`) {
			t.Errorf("%q: error %v", bad, err)
		}
	}
}

func FuzzClient(f *testing.F) {
	for _, seed := range []string{"", ",", "@", "192.0.2.1:80", "0.00.1.1", "1.2.3.4.5", "[fe80::1%a]:1", "::ffff:10.0.0.1", "10.0.0.2, x"} {
		f.Add(seed)
	}
	proxies := []string{"10.0.0.0/8", "unix"}
	f.Fuzz(func(t *testing.T, text string) {
		if bits, ok := parseIPv4(text); ok {
			if addr, ok := parse(text); !ok || keyOf(addr) != ipv4|Key(bits) {
				t.Errorf("the two parsers disagree on %q", text)
			}
		}
		if peer, err := netip.ParseAddrPort(text); err == nil && !peer.Addr().IsMulticast() {
			if client(t, nil, text) != keyOf(peer.Addr().Unmap()) {
				t.Errorf("%q is not read as net/netip reads it", text)
			}
		}
		if client(t, proxies, "10.0.0.1:1", text) == Unknown {
			t.Errorf("%q put a request in the common bucket", text)
		}
		want := client(t, nil, "192.0.2.1:1")
		if client(t, proxies, "192.0.2.1:1", text) != want ||
			client(t, proxies, "10.0.0.1:1", text+", 192.0.2.1") != want ||
			client(t, proxies, "10.0.0.1:1", text, "192.0.2.1") != want {
			t.Errorf("a client changed its key by sending %q", text)
		}
	})
}
