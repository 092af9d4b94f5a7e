// Package clientip tells which client sent a request, believing
// X-Forwarded-For only as far as trusted proxies wrote it.
package clientip

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Proxies is the set of peers whose X-Forwarded-For is believed. The zero value
// trusts none.
type Proxies struct {
	networks []netip.Prefix
	unix     bool
}

// ParseProxies reads a list of CIDR networks, bare addresses, and "unix" for the
// peers on a Unix socket. An error starts with the index of the bad entry.
func ParseProxies(entries []string) (Proxies, error) {
	var p Proxies
	for i, entry := range entries {
		entry = strings.TrimSpace(entry)
		if strings.EqualFold(entry, "unix") {
			p.unix = true
			continue
		}
		network, ok := parseNetwork(entry)
		if !ok {
			return Proxies{}, fmt.Errorf(`[%d]: %q is not a proxy: write a network such as "10.0.0.0/8", an address such as "10.0.0.1", or "unix"`, i, entry)
		}
		p.networks = append(p.networks, network)
	}
	return p, nil
}

func parseNetwork(s string) (netip.Prefix, bool) {
	if addr, err := netip.ParseAddr(s); err == nil {
		addr = addr.Unmap()
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	network, err := netip.ParsePrefix(s)
	if network.Addr().Is4In6() {
		// Peers are unmapped before they are compared.
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network, err == nil && network.IsValid()
}

// Client returns the key of the client behind a request: the nearest hop that is not
// a trusted proxy.
func (p *Proxies) Client(remoteAddr string, header map[string][]string) Key {
	if len(p.networks) == 0 {
		if bits, ok := parseIPv4(remoteAddr); ok {
			return ipv4 | Key(bits)
		}
	}
	key, trusted := p.hop(remoteAddr)
	if key == Unknown {
		trusted = p.unix && isUnix(remoteAddr)
	}
	if !trusted {
		return key
	}
	return p.forwarded(header["X-Forwarded-For"], key)
}

// forwarded walks the header from the right, where each proxy added its peer.
// Whatever is left of the first untrusted hop is the client's own invention.
// So may be what is left of an unreadable hop, which therefore counts as the
// proxy that reported it.
func (p *Proxies) forwarded(lines []string, nearest Key) Key {
	for _, line := range slices.Backward(lines) {
		for line != "" {
			comma := strings.LastIndexByte(line, ',')
			text := strings.TrimSpace(line[comma+1:])
			line = line[:max(comma, 0)]
			if text == "" {
				continue
			}
			key, trusted := p.hop(text)
			if key == Unknown {
				return nearest
			}
			if !trusted {
				return key
			}
			nearest = key
		}
	}
	return nearest
}

func (p *Proxies) hop(text string) (key Key, trusted bool) {
	if bits, ok := parseIPv4(text); ok {
		addr := netip.AddrFrom4([4]byte{byte(bits >> 24), byte(bits >> 16), byte(bits >> 8), byte(bits)})
		return ipv4 | Key(bits), p.trusts(addr)
	}
	addr, ok := parse(text)
	if !ok {
		return Unknown, false
	}
	return keyOf(addr), p.trusts(addr)
}

func (p *Proxies) trusts(addr netip.Addr) bool {
	for _, network := range p.networks {
		if network.Contains(addr) {
			return true
		}
	}
	return false
}

// isUnix recognizes the names that net/http gives to a peer on a Unix socket:
// unnamed, abstract, or a path.
func isUnix(remoteAddr string) bool {
	return remoteAddr == "" || remoteAddr[0] == '@' || remoteAddr[0] == '/'
}
