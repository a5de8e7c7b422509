package match

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/check"
)

// Proxies are the networks whose X-Forwarded-For is believed.
type Proxies []netip.Prefix

// Trust checks the networks and copies them.
func Trust(networks []netip.Prefix) (Proxies, error) {
	proxies := slices.Clone(networks)
	for i, p := range proxies {
		if !p.IsValid() {
			return nil, check.Invalid(fmt.Sprintf("TrustedProxies[%d]", i), "not a network")
		}
		proxies[i] = plainNetwork(p)
	}
	return proxies, nil
}

// plainNetwork returns p in the form that holds the addresses from [ParseAddr].
func plainNetwork(p netip.Prefix) netip.Prefix {
	const mappedBits = 128 - 32
	if p.Addr().Is4In6() && p.Bits() >= mappedBits {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p.Masked()
}

// Host returns the address of r's client with no port, and whether a proxy
// forwarded it.
//
// Each proxy appends the address that it heard from, and a client can put
// anything before that. So the list is read from the right, for as long as the
// one who wrote the entry is trusted.
func (p Proxies) Host(r *http.Request) (host string, forwarded bool) {
	if len(p) == 0 {
		return Peer(r), false
	}
	host, peer := splitAddr(remoteAddr(r))
	if !p.contain(peer) {
		return host, false
	}
	for lines := r.Header["X-Forwarded-For"]; len(lines) > 0; lines = lines[:len(lines)-1] {
		for list := lines[len(lines)-1]; list != ""; {
			comma := strings.LastIndexByte(list, ',')
			entry := strings.TrimSpace(list[comma+1:])
			list = list[:max(comma, 0)]
			if entry == "" {
				continue
			}
			hop, addr := splitAddr(entry)
			if !addr.IsValid() {
				return host, forwarded
			}
			host, forwarded = hop, true
			if !p.contain(addr) {
				return host, true
			}
		}
	}
	return host, forwarded
}

func (p Proxies) contain(addr netip.Addr) bool {
	for i := range p {
		if p[i].Contains(addr) {
			return true
		}
	}
	return false
}

// Peer returns r.RemoteAddr with no port.
func Peer(r *http.Request) string { return withoutPort(remoteAddr(r)) }

// remoteAddr counts a peer on a Unix socket, which is on this machine, as 127.0.0.1.
func remoteAddr(r *http.Request) string {
	if r.RemoteAddr == "@" || r.RemoteAddr == "" {
		return "127.0.0.1"
	}
	return r.RemoteAddr
}

// splitAddr is withoutPort and then ParseAddr.
func splitAddr(s string) (host string, addr netip.Addr) {
	if bits, end, ok := leadingIPv4(s); ok {
		var octets [4]byte
		binary.BigEndian.PutUint32(octets[:], bits)
		return s[:end], netip.AddrFrom4(octets)
	}
	host = withoutPort(s)
	return host, ParseAddr(host)
}

// leadingIPv4 reads the IPv4 address with which s begins, up to a colon or the end. Going
// through netip instead would be a fifth of the cost of a request behind a proxy.
func leadingIPv4(s string) (bits uint32, end int, ok bool) {
	var octet uint32
	dots, digits := 0, 0
	for ; end < len(s) && s[end] != ':'; end++ {
		c, leadingZero := s[end], digits > 0 && octet == 0
		switch {
		case '0' <= c && c <= '9' && !leadingZero:
			octet, digits = octet*10+uint32(c-'0'), digits+1
			if octet > 255 {
				return 0, 0, false
			}
		case c == '.' && digits > 0:
			bits, octet, digits, dots = bits<<8|octet, 0, 0, dots+1
		default:
			return 0, 0, false
		}
	}
	return bits<<8 | octet, end, dots == 3 && digits > 0
}

func withoutPort(s string) string {
	if bracketed, ok := strings.CutPrefix(s, "["); ok {
		host, _, _ := strings.Cut(bracketed, "]")
		return host
	}
	if colon := strings.IndexByte(s, ':'); colon >= 0 && strings.IndexByte(s[colon+1:], ':') < 0 {
		return s[:colon]
	}
	return s
}

// ParseAddr returns host with no zone, and IPv4 inside IPv6 as IPv4. It returns the
// zero Addr if host is not an IP address.
func ParseAddr(host string) netip.Addr {
	addr, _ := netip.ParseAddr(host)
	return addr.Unmap().WithZone("")
}

// behindNAT64 returns the IPv4 client that addr stands for, if it is in NAT64's
// well-known network, 64:ff9b::/96. Otherwise it returns addr.
func behindNAT64(addr netip.Addr) netip.Addr {
	if b := addr.As16(); [12]byte(b[:]) == [12]byte{0, 0x64, 0xff, 0x9b} {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return addr
}

// AppendClientKey appends the text under which host is counted. For IPv6 that is its
// /64, since one subscriber owns all of it.
func AppendClientKey(b []byte, host string) []byte {
	if strings.IndexByte(host, ':') < 0 {
		return append(b, host...) // netip takes only one spelling of an IPv4 address
	}
	addr := behindNAT64(ParseAddr(host))
	// A site's own NAT64, in 64:ff9b:1::/48, chooses which bits hold the IPv4 client.
	if bytes := addr.As16(); !addr.Is6() || [6]byte(bytes[:]) == [6]byte{0, 0x64, 0xff, 0x9b, 0, 1} {
		return addr.AppendTo(b)
	}
	network, _ := addr.Prefix(64)
	return network.AppendTo(b)
}
