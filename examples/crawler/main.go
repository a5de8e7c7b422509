// Crawler crawls web sites politely: each host at the pace that it can take, all at once.
// With no arguments it crawls a few sites that it starts on loopback.
//
// Read crawl.go first: the pacing is one pool.Keyed.
//
// Every request is paced, be it for robots.txt, a retry or a redirect. A host is a name and a
// port, so www.example.com is not example.com. A 4xx for robots.txt that is no refusal allows
// every page; a robots.txt that fails for good, or is not text, allows none.
//
// A page gets three tries, not counting refusals met while its host's limit is being found, and five
// redirects in a row. One that is longer than -body is listed as failed, and the links before the cut
// are followed. Ctrl-C lets the requests under way finish, and a second one ends the crawl at once.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice"

	"github.com/sluice/sluice/examples/crawler/web"
)

const usage = `Usage: crawler [flags] [URL...]

Crawls from each URL, staying on their hosts and obeying robots.txt and
Retry-After. It finds each host's own limit, up to -rate. With no URL it crawls
five sites that it starts on loopback.

`

type options struct {
	seeds        []*url.URL
	rate         sluice.Rate
	adapt        bool
	conns        int
	pages, depth int
	body         int64
	timeout      time.Duration
	agent        string
	list         bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait for the requests under way
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "crawler:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (o options, urls []string) {
	flags := flag.NewFlagSet("crawler", flag.ExitOnError)
	flags.TextVar(&o.rate, "rate", sluice.Rate{}, "highest `rate` of requests to one host (default 1/s; 100/s for the demo sites)")
	flags.BoolVar(&o.adapt, "adapt", true, "go below -rate for a host that refuses requests or slows down")
	flags.IntVar(&o.conns, "conns", 0, "most requests at once to one host (default 1; 8 for the demo sites)")
	flags.IntVar(&o.pages, "pages", 500, "most pages from one host")
	flags.IntVar(&o.depth, "depth", 10, "most links to follow from a given URL")
	flags.Int64Var(&o.body, "body", 4<<20, "most `bytes` to read of a page")
	flags.DurationVar(&o.timeout, "timeout", 10*time.Second, "longest time for one request")
	flags.StringVar(&o.agent, "agent", "sluice-crawler/1.0", "the User-Agent; robots.txt is matched against its first word")
	flags.BoolVar(&o.list, "list", false, "print each page's URL as it is fetched, in place of progress")
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), usage)
		flags.PrintDefaults()
	}
	_ = flags.Parse(args) // it exits on an error
	return o, flags.Args()
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, urls := parseFlags(args)
	if o.pages < 1 || o.body < 1 || o.timeout <= 0 {
		return errors.New("-pages, -body and -timeout must be above 0")
	}
	if o.depth < 0 || o.conns < 0 {
		return errors.New("-depth and -conns must be 0 or more")
	}
	var demo map[string]demoSite
	if len(urls) == 0 {
		sites, stop, err := startDemo()
		if err != nil {
			return err
		}
		defer stop()
		for _, name := range slices.Sorted(maps.Keys(sites)) {
			urls = append(urls, "http://"+name)
		}
		demo, o.rate, o.conns = sites, cmp.Or(o.rate, sluice.PerSecond(100)), cmp.Or(o.conns, 8)
		fmt.Fprintf(stderr, "Crawling %d sites on loopback. Each has its own limit, and most do not say what it is.\n\n", len(urls))
	}
	o.rate, o.conns = cmp.Or(o.rate, sluice.PerSecond(1)), cmp.Or(o.conns, 1)
	for _, text := range urls {
		u, err := web.Resolve(&url.URL{}, text)
		if err != nil {
			return err
		}
		o.seeds = append(o.seeds, u)
	}

	list := log.New(stdout, "", 0)
	c, err := newCrawler(ctx, o, func(u *url.URL) {
		if o.list {
			list.Println(u)
		}
	})
	if err != nil {
		return err
	}
	var progress sync.WaitGroup
	done := make(chan struct{})
	if !o.list {
		progress.Go(func() { showProgress(stderr, isTerminal(stderr), c.tallies, done) })
	}
	start := time.Now()
	err = c.crawl(ctx)
	took := time.Since(start)
	close(done)
	progress.Wait()

	hosts := c.tallies()
	report(stdout, hosts, took, demo)
	switch sum := total(hosts); {
	case err != nil:
		left := sum.found - sum.pages - len(sum.failures)
		return fmt.Errorf("stopped with %d of %d pages to go: %w", left, sum.found, cmp.Or(context.Cause(ctx), err))
	case len(sum.failures) > 0:
		return fmt.Errorf("%d of %d pages failed", len(sum.failures), sum.found)
	}
	return nil
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
