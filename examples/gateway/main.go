// Gateway is a reverse proxy that limits the requests to a service, by rules that
// it reloads as their file changes. With no flags it runs a built-in upstream and
// sample rules. Read limiter.go first.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/httplimit/cmd/redisurl"
	"github.com/sluice/sluice/redislimit"
)

type options struct {
	listen, metrics, rules string
	check                  bool
	upstream               *url.URL // nil: the built-in one
	redis                  string   // empty: count in memory
	redisConfig            redislimit.Config
	trusted                []netip.Prefix
}

func main() {
	var o options
	o.define(flag.CommandLine)
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "gateway: unexpected argument %q; see -h\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait for requests to finish
	if err := run(ctx, o, os.Stdout, slog.Default()); err != nil {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
}

func (o *options) define(flags *flag.FlagSet) {
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the `address` to serve on")
	flags.StringVar(&o.metrics, "metrics", "127.0.0.1:9180", "the `address` to serve /metrics on; empty for none")
	flags.StringVar(&o.rules, "rules", "", "the rule `file` (default: sample rules, in a temporary file)")
	flags.Func("upstream", "the `URL` of the service (default: a built-in one)", func(s string) (err error) {
		o.upstream, err = url.Parse(s)
		if err != nil || o.upstream.Host == "" || o.upstream.Scheme != "http" && o.upstream.Scheme != "https" {
			return errors.New("want a URL such as http://127.0.0.1:3000")
		}
		return nil
	})
	flags.BoolVar(&o.check, "check", false, "check the rule file, list its rules and exit")
	flags.StringVar(&o.redis, "redis", "", "share the limits with other gateways, through the Redis at this `URL`: "+redisurl.Usage)
	flags.StringVar(&o.redisConfig.Prefix, "redis-prefix", "sluice:", "begins each key in Redis; give each service its own")
	flags.DurationVar(&o.redisConfig.Timeout, "redis-timeout", 250*time.Millisecond, "how long to wait for Redis before deciding in memory")
	flags.Func("trusted-proxies", "comma-separated addresses or `networks` whose X-Forwarded-For is believed", o.trust)
}

func (o *options) trust(list string) error {
	for s := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		if addr, err := netip.ParseAddr(s); err == nil {
			s = netip.PrefixFrom(addr, addr.BitLen()).String()
		}
		network, err := netip.ParsePrefix(s)
		if err != nil {
			return fmt.Errorf("%q is not an address, or a network such as 10.0.0.0/8", s)
		}
		if network.Addr().Is4In6() { // a peer's address is never written so
			network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
		}
		o.trusted = append(o.trusted, network)
	}
	return nil
}
