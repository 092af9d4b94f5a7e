package clientip

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// subscriberBits is the length of the IPv6 prefix that a Key stands for.
const subscriberBits = 64

// Networks is a short list of clients' networks.
type Networks []netip.Prefix

// ParseNetworks reads CIDR networks and bare addresses, as logs spell them. It
// widens what is narrower than one client, and drops repeats. An error starts
// with the index of the bad entry.
func ParseNetworks(entries []string) (Networks, error) {
	var networks Networks
	for i, entry := range entries {
		entry = strings.TrimSpace(entry)
		network, ok := parseNetwork(entry)
		if addr, isAddr := parse(entry); isAddr {
			network, ok = keyOf(addr).network(), true
		}
		if !ok {
			return nil, fmt.Errorf(`[%d]: %.64q is not a network: write one such as "203.0.113.0/24", or an address`, i, entry)
		}
		if network.Bits() > subscriberBits {
			network = keyOf(network.Addr()).network()
		}
		if network = network.Masked(); !slices.Contains(networks, network) {
			networks = append(networks, network)
		}
	}
	return networks, nil
}

// Contains reports whether the client is in one of the networks.
func (n Networks) Contains(client Key) bool {
	addr := client.network().Addr()
	return slices.ContainsFunc(n, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// Strings returns the networks in a form that ParseNetworks reads.
func (n Networks) Strings() (entries []string) {
	for _, network := range n {
		entries = append(entries, formatNetwork(network))
	}
	return entries
}

// String returns an IPv4 address, an IPv6 network, or "unknown".
func (k Key) String() string {
	if k == Unknown {
		return "unknown"
	}
	return formatNetwork(k.network())
}

// network returns the addresses that k stands for. Unknown has none.
func (k Key) network() netip.Prefix {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:], uint64(k))
	switch {
	case k == Unknown:
		return netip.Prefix{}
	case k>>32 == ipv4>>32:
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(b[4:8])), 32)
	}
	return netip.PrefixFrom(netip.AddrFrom16(b), subscriberBits)
}

func formatNetwork(network netip.Prefix) string {
	if network.IsSingleIP() {
		return network.Addr().String()
	}
	return network.String()
}
