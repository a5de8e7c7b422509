package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/redislimit"
)

func storeWaitTables() []table {
	b := new(redisBench)
	var shares []row
	for _, processes := range []int{1, 3} {
		for _, rate := range []int{100, 2000, 20_000} {
			l := demand{rate: rate, burst: 1, waiters: 6}
			// A process takes its tokens in runs of up to 40 ms, so a short sample would be lumpy.
			share := func(open stores) gauge {
				return func(d time.Duration) float64 { return open.waiters(processes).share(l)(max(d, 400*time.Millisecond)) }
			}
			shares = append(shares, row{
				label: fmt.Sprintf("%s/s, processes: %d", commas(rate), processes),
				entries: []entry{
					ours("in memory", share(memoryStores)),
					ours("near Redis", share(b.stores(0))),
					ours("Redis 20 ms away", share(b.stores(20*time.Millisecond))),
				},
			})
		}
	}
	var commands []row
	for _, rate := range []int{20, 2000} {
		perGrant := func(waiters int) gauge {
			return func(d time.Duration) float64 {
				l := demand{rate: rate, burst: 1, waiters: waiters}
				return hundredths(b.stores(0).waiters(3).perGrant(l, max(d, 20*time.Second/time.Duration(rate)), b.commands))
			}
		}
		commands = append(commands, row{
			label:   commas(rate) + "/s",
			entries: []entry{baseline("9 waiting", perGrant(9)), ours("1,000 waiting", perGrant(1000))},
		})
	}
	return []table{{
		name:  "store-share",
		title: "Share of the rate for waiters on a Store, at Burst 1",
		about: "Six goroutines call Wait on a KeyLimiter, again and again. A process stands for a KeyLimiter with a Store and a client " +
			"of its own; in memory they share the Store. The distant Redis is behind a proxy that delays each round trip. " +
			"The first 200 ms are left out: a KeyLimiter takes about five round trips to reach a high rate.",
		unit:   percentOf(),
		goal:   between(98, 101),
		setup:  b.setup,
		rounds: 3,
		rows:   shares,
	}, {
		name:   "store-commands",
		title:  "Redis commands for each waiter's grant, with 1,000 waiting",
		about:  "Three processes wait on one key at Burst 1. Redis counts the commands, those inside the script included.",
		unit:   count(),
		goal:   scalesWithin(1.2),
		setup:  b.setup,
		rounds: 1,
		brief:  true,
		rows:   commands,
	}}
}

// rampUp covers a KeyLimiter's first round trips, in which its runs grow to their full length.
const rampUp = 200 * time.Millisecond

// stores opens a Store for each of n processes, all with the same empty counts.
type stores func(n int) (each []sluice.Store, closeAll func())

func memoryStores(n int) (each []sluice.Store, closeAll func()) {
	s := must(meter.NewStore(meter.StoreConfig{}))
	for range n {
		each = append(each, s)
	}
	return each, s.Close
}

func (b *redisBench) stores(delay time.Duration) stores {
	return func(n int) (each []sluice.Store, closeAll func()) {
		var clients []*redis.Client
		for range n {
			client := b.client()
			if delay > 0 {
				client.Close()
				client = b.server.Proxy(delay).Client()
			}
			s := must(redislimit.New(client, redislimit.Config{}))
			// Connect and load the script before the clock starts.
			must(s.Peek(context.Background(), sluice.Claim{Limit: sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerSecond(1)}}))
			clients, each = append(clients, client), append(each, s)
		}
		return each, func() {
			for i, s := range each {
				s.(*redislimit.Store).Close()
				clients[i].Close()
			}
		}
	}
}

// waiters is a demand's waiters, spread over so many processes.
func (open stores) waiters(processes int) flow {
	return func(ctx context.Context, l demand, granted func()) {
		each, closeAll := open(processes)
		defer closeAll()
		limiters := make([]*sluice.KeyLimiter, processes)
		for i, s := range each {
			limiters[i] = must(sluice.ForKey(s, "k", sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(l.rate), Burst: l.burst}))
		}
		start := time.Now()
		settled := func() {
			if time.Since(start) > rampUp {
				granted()
			}
		}
		together(l.waiters, func(g int) { grantUntilDone(ctx, limiters[g%processes].Wait, settled) })
	}
}

// commands returns how many commands the server has run.
func (b *redisBench) commands() float64 {
	stats := must(b.server.Admin.Info(context.Background(), "stats").Result())
	return must(strconv.ParseFloat(regexp.MustCompile(`total_commands_processed:(\d+)`).FindStringSubmatch(stats)[1], 64))
}
