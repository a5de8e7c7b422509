package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

func newProxy(upstream *url.URL, trusted []netip.Prefix, warn func(error)) *httputil.ReverseProxy {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.Proxy = nil
	transport.DisableCompression = true                              // or it would ask for gzip in the client's name
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 512, 512 // the default of 2 runs out of ports under load
	transport.ResponseHeaderTimeout = time.Minute

	return &httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy has dropped what it cannot parse
			r.SetURL(upstream)
			peer, _ := netip.ParseAddrPort(r.In.RemoteAddr)
			if !slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(peer.Addr().WithZone("")) }) {
				r.SetXForwarded()
				return
			}
			// Pass on what a trusted proxy says about the client.
			r.Out.Header["X-Forwarded-For"] = r.In.Header["X-Forwarded-For"]
			r.SetXForwarded()
			for _, name := range []string{"X-Forwarded-Host", "X-Forwarded-Proto"} {
				if value := r.In.Header.Get(name); value != "" {
					r.Out.Header.Set(name, value)
				}
			}
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() != nil {
				// The client has left, and the upstream may have acted all the same. With a
				// 502, a rule that counts failed logins would refund the guess. A panic counts.
				panic(http.ErrAbortHandler)
			}
			warn(fmt.Errorf("upstream: %w", err))
			status := http.StatusBadGateway
			if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() {
				status = http.StatusGatewayTimeout
			}
			http.Error(w, http.StatusText(status), status)
		},
	}
}
