package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/reserve"
)

// explain prefixes an error from go-redis, and marks one that no waiting will cure.
func explain(err error) error {
	if strings.Contains(err.Error(), "can't run this command") { // Redis 7.0 does not say why
		err = fmt.Errorf("redislimit: the Redis user's ACL lacks a command that docs/redis.md lists: %w", err)
		return &reserve.DeniedError{Err: err}
	}
	denied := redis.IsAuthError(err) || redis.IsPermissionError(err) || badCertificate(err)
	err = fmt.Errorf("redislimit: %w", err)
	if denied {
		return &reserve.DeniedError{Err: err}
	}
	return err
}

// badCertificate reports whether either end has refused the other's.
func badCertificate(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" { // a TLS alert
		return strings.Contains(op.Err.Error(), "certificate")
	}
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// causeOf returns why a command failed that was given ctx.
func causeOf(ctx context.Context, err error) error {
	if err != nil && badCertificate(context.Cause(ctx)) {
		return context.Cause(ctx)
	}
	return err
}

// watchCertificate returns a context for a round trip, which ends with the cause if the server's
// certificate is bad. Call stop when the trip is over.
//
// go-redis would dial five times, for 400 ms, before it told why. By then the call has timed out,
// and its caller has learnt nothing. So this dials once beside it.
func (n *node) watchCertificate(trip context.Context) (_ context.Context, stop func()) {
	dial := tlsDialer(n.client)
	if dial == nil {
		return trip, func() {}
	}
	ctx, cancel := context.WithCancelCause(trip)
	n.link.wg.Go(func() {
		conn, err := dial(ctx)
		if err == nil {
			conn.Close()
		} else if badCertificate(err) {
			cancel(err)
		}
	})
	return ctx, func() { cancel(nil) }
}

// tlsDialer returns a function that connects as the client does, or nil unless it is known to use TLS.
func tlsDialer(client redis.UniversalClient) func(context.Context) (net.Conn, error) {
	var o redis.Options
	switch c := client.(type) {
	case *redis.Client:
		own := c.Options()
		o.Network, o.Addr, o.Dialer, o.TLSConfig = own.Network, own.Addr, own.Dialer, own.TLSConfig
	case *redis.ClusterClient:
		if own := c.Options(); len(own.Addrs) > 0 {
			o.Network, o.Addr, o.Dialer, o.TLSConfig = "tcp", own.Addrs[0], own.Dialer, own.TLSConfig
		}
	}
	if o.TLSConfig == nil {
		return nil
	}
	if o.Dialer == nil {
		o.Dialer = redis.NewDialer(&o)
	}
	return func(ctx context.Context) (net.Conn, error) { return o.Dialer(ctx, o.Network, o.Addr) }
}
