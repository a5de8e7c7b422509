// Servers runs Sluice's clients and x/time/rate against rate limiters that other people wrote, on
// loopback and on the real clock. It takes twelve minutes, and skips nginx or haproxy if it is not on the PATH.
//
// A trial is named for its row, limit, server and client, as in "plain 50/s httprate Quota":
//
//	go run ./servers -run '^plain 50/s' -for 10
//	go run ./servers -run '^adaptive 10/s nginx' -timeline
//
// Each trial's score goes to standard error, and a table of the worst to standard output.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/bench/internal/kit"
)

// A limit is what the servers are set to.
type limit struct {
	name  string
	calls int
	per   time.Duration
	// How long a trial lasts, in seconds, if its client is told the limit and if it must find it.
	// The first spans several windows, and the second at least one of Adaptive's tries for more.
	told, hidden int
}

func limits() []limit {
	return []limit{
		{"10/s", 10, time.Second, 20, 180},
		{"50/s", 50, time.Second, 20, 180},
		{"1,000/s", 1000, time.Second, 4, 66},
		{"300/min", 300, time.Minute, 180, 720},
	}
}

func (l limit) perSecond() int { return l.calls / int(l.per/time.Second) }

// burst is the size of the servers' buckets: a fifth of a second's worth.
func (l limit) burst() int { return max(l.perSecond()/5, 2) }

// fast reports whether a trial takes a noticeable share of a core.
func (l limit) fast() bool { return l.perSecond() >= 1000 }

// A row of the table has a trial for each of its clients on each server of its kinds.
type row struct {
	id, title string
	kinds     []kind
	clients   []client
	limit     limit
	toldBurst int // 0 if the clients are told none
	seconds   int
	settling  int // the first seconds, which are not scored
	trials    []*trial
}

func rows() []*row {
	var plain, burst, none, adaptive []*row
	for _, l := range limits() {
		plain = append(plain, &row{
			id: "plain", title: "Told only", kinds: []kind{window, bucket},
			clients: toldClients(), limit: l, seconds: l.told,
		})
		burst = append(burst, &row{
			id: "burst", title: "Told the burst too,", kinds: []kind{bucket},
			clients: toldClients(), limit: l, seconds: l.told, toldBurst: l.burst(),
		})
		if !l.fast() {
			none = append(none, &row{
				id: "noburst", title: "nginx with no burst,", kinds: []kind{noBurst},
				clients: toldClients(), limit: l, seconds: l.told,
			})
		}
		adaptive = append(adaptive, &row{
			id: "adaptive", title: "Adaptive, not told", kinds: []kind{window, bucket},
			clients: adaptiveClients(), limit: l, seconds: l.hidden, settling: l.hidden / 3,
		})
	}
	return slices.Concat(plain, burst, none, adaptive)
}

func main() {
	pattern := flag.String("run", "", "run only the trials whose names match this `regexp`")
	seconds := flag.Int("for", 0, "run every trial for so many `seconds`; Adaptive's first third is not scored")
	timeline := flag.Bool("timeline", false, "also print each second's counts")
	flag.Parse()
	log.SetFlags(0)
	chosen := regexp.MustCompile(*pattern)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var programs sync.WaitGroup
	defer programs.Wait()
	defer stop()
	servers := make(map[limit][]server)
	for _, l := range limits() {
		servers[l] = startServers(ctx, &programs, l)
	}

	table := rows()
	var trials []*trial
	for _, r := range table {
		if *seconds > 0 {
			r.seconds, r.settling = *seconds, r.settling**seconds/r.seconds
		}
		r.plan(servers[r.limit], chosen)
		trials = append(trials, r.trials...)
	}
	runAll(ctx, trials)
	if ctx.Err() != nil {
		return
	}

	for _, t := range trials {
		log.Printf("%-45s %v", t.name, t.score())
		if t.failed > 0 {
			log.Printf("  %d requests failed", t.failed)
		}
		if *timeline {
			log.Printf("  accepted %v\n  refused  %v", t.accepted, t.refused)
		}
	}
	kit.Header("% used / % refused, at worst", "Quota (Adaptive: a pool)", "Transport", "x/time/rate", "x/time/rate at 90%")
	for _, r := range table {
		r.print()
	}
}

func (r *row) plan(servers []server, chosen *regexp.Regexp) {
	for _, s := range servers {
		for _, c := range r.clients {
			name := strings.Join([]string{r.id, r.limit.name, s.name, c.name}, " ")
			if slices.Contains(r.kinds, s.kind) && chosen.MatchString(name) {
				r.trials = append(r.trials, &trial{row: r, name: name, server: s, client: c})
			}
		}
	}
}

// runAll runs the slow trials all at once, since they mostly sleep. The fast ones would delay
// each other's calls, so they run a few at a time, and not until the short slow ones are over:
// a millisecond matters to a server with no burst.
func runAll(ctx context.Context, trials []*trial) {
	const short, fastAtOnce = 30, 6
	var shortOnes, longOnes sync.WaitGroup
	var fast []*trial
	for _, t := range trials {
		switch {
		case t.limit.fast():
			fast = append(fast, t)
		case t.seconds <= short:
			shortOnes.Go(func() { t.run(ctx) })
		default:
			longOnes.Go(func() { t.run(ctx) })
		}
	}
	shortOnes.Wait()

	var fastOnes errgroup.Group
	fastOnes.SetLimit(fastAtOnce)
	for _, t := range slices.Backward(fast) { // the longest first
		if ctx.Err() == nil {
			fastOnes.Go(func() error { t.run(ctx); return nil })
		}
	}
	kit.Check(fastOnes.Wait())
	longOnes.Wait()
}

// print gives each client's least share used and greatest share refused, on any server.
func (r *row) print() {
	if len(r.trials) == 0 {
		return
	}
	cells := []string{r.title + " " + r.limit.name, "", "", "", ""}
	for i, c := range r.clients {
		var used, refused []float64
		for _, t := range r.trials {
			if t.client.name == c.name {
				used, refused = append(used, t.score().used), append(refused, t.score().refused)
			}
		}
		if len(used) > 0 {
			cells[1+i] = score{slices.Min(used), slices.Max(refused)}.String()
		}
	}
	kit.Row(cells...)
}
