package clientip

import (
	"encoding/binary"
	"net/netip"
	"strings"
)

// Key stands for one client: an IPv4 address, or the /64 of an IPv6 address,
// since one subscriber commonly holds a whole /64. It is the same in every
// process.
type Key uint64

// The other kinds of key lie in ff00::/8. That is multicast, and so is never
// the /64 of a client.
const (
	// Unknown is the key of the peers that have no IP address, such as those on
	// a Unix socket.
	Unknown Key = 0xff00 << 48
	ipv4    Key = 0xff04 << 48

	// nat64 is the upper half of 64:ff9b::/96, where a translator puts all of its
	// IPv4 clients (RFC 6052).
	nat64 = 0x0064_ff9b << 32
)

func keyOf(addr netip.Addr) Key {
	b := addr.As16()
	high, low := binary.BigEndian.Uint64(b[:8]), binary.BigEndian.Uint64(b[8:])
	if addr.Is4() || high == nat64 && low>>32 == 0 {
		return ipv4 | Key(uint32(low))
	}
	return Key(high)
}

// parse reads an address with or without brackets, a zone and a port.
func parse(s string) (netip.Addr, bool) {
	if inner, ok := strings.CutPrefix(s, "["); ok {
		var rest string
		if s, rest, ok = strings.Cut(inner, "]"); !ok || !isPort(rest) {
			return netip.Addr{}, false
		}
	} else if i := strings.IndexByte(s, ':'); i >= 0 && isPort(s[i:]) {
		s = s[:i]
	}
	s, _, _ = strings.Cut(s, "%")
	addr, err := netip.ParseAddr(s)
	if err != nil || addr.Is6() && addr.As16()[0] == 0xff {
		return netip.Addr{}, false
	}
	return addr.Unmap(), true
}

// isPort reports whether s is empty, or a colon and digits.
func isPort(s string) bool {
	if s == "" {
		return true
	}
	for i := 1; i < len(s); i++ {
		if s[i]-'0' > 9 {
			return false
		}
	}
	return s[0] == ':' && len(s) > 1
}

// parseIPv4 is parse for the usual form, "192.0.2.1:1234", in a single pass.
func parseIPv4(s string) (bits uint32, ok bool) {
	i := 0
	for field := range 4 {
		if field > 0 {
			if i >= len(s) || s[i] != '.' {
				return 0, false
			}
			i++
		}
		if i >= len(s) || s[i]-'0' > 9 {
			return 0, false
		}
		octet := uint32(s[i] - '0')
		// Nothing may follow a leading zero: some read that as octal.
		for i++; octet != 0 && i < len(s) && s[i]-'0' <= 9; i++ {
			if octet = octet*10 + uint32(s[i]-'0'); octet > 255 {
				return 0, false
			}
		}
		bits = bits<<8 | octet
	}
	return bits, isPort(s[i:])
}
