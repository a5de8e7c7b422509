// Package client finds out which address a request came from, and gives every
// spelling of that address the same key.
package client

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/check"
)

// Proxies are the networks whose X-Forwarded-For is believed.
type Proxies []netip.Prefix

// Trust checks the networks and copies them in the form that Addr gives addresses.
func Trust(networks []netip.Prefix) (Proxies, error) {
	const mappedBits = 128 - 32
	proxies := slices.Clone(networks)
	for i, p := range proxies {
		if !p.IsValid() {
			return nil, check.Invalid(fmt.Sprintf("TrustedProxies[%d]", i), "not a network")
		}
		if p.Addr().Is4In6() && p.Bits() >= mappedBits {
			proxies[i] = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
		}
	}
	return proxies, nil
}

// Addr returns the address of r's client, and whether a proxy forwarded it.
//
// Each proxy appends the address that it heard from, and a client can put
// anything before that. So the list is read from the right, for as long as the
// one who wrote the entry is trusted.
func (p Proxies) Addr(r *http.Request) (addr netip.Addr, forwarded bool) {
	addr = Peer(r)
	if !p.contain(addr) {
		return addr, false
	}
	for _, list := range slices.Backward(r.Header["X-Forwarded-For"]) {
		for list != "" {
			comma := strings.LastIndexByte(list, ',')
			entry := strings.TrimSpace(list[comma+1:])
			if list = list[:max(comma, 0)]; entry == "" {
				continue
			}
			hop := parse(entry)
			if !hop.IsValid() {
				return addr, forwarded
			}
			if addr, forwarded = hop, true; !p.contain(addr) {
				return addr, true
			}
		}
	}
	return addr, forwarded
}

func (p Proxies) contain(addr netip.Addr) bool {
	return slices.ContainsFunc(p, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// Peer returns the address in r.RemoteAddr. A peer on a Unix socket is on this
// machine, and counts as 127.0.0.1.
func Peer(r *http.Request) netip.Addr {
	if r.RemoteAddr == "@" || r.RemoteAddr == "" {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return parse(r.RemoteAddr)
}

// parse reads an address with or without a port, or returns the zero Addr.
func parse(s string) netip.Addr {
	if bracketed, ok := strings.CutPrefix(s, "["); ok {
		s, _, _ = strings.Cut(bracketed, "]")
	} else if host, port, ok := strings.Cut(s, ":"); ok && !strings.Contains(port, ":") {
		s = host
	}
	addr, _ := netip.ParseAddr(s)
	return addr.Unmap().WithZone("")
}

// AppendKey appends the text under which addr is counted. For IPv6 that is its
// /64, since one subscriber owns all of it.
func AppendKey(b []byte, addr netip.Addr) []byte {
	if addr.Is6() {
		network, _ := addr.Prefix(64)
		return network.AppendTo(b)
	}
	return addr.AppendTo(b)
}
