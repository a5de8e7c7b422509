package main

import (
	"context"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-chi/httprate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/upstream"
	"github.com/sluice/sluice/pool"
)

// A hiddenLimit is a point at which each kind of server is run. The controller's
// constants were chosen on other points, and other seeds.
type hiddenLimit struct {
	perSecond float64
	latency   time.Duration
	ceiling   float64 // over the limit
}

func adaptiveTables() []table {
	points := []hiddenLimit{{10, 80 * time.Millisecond, 8}, {25, 700 * time.Millisecond, 2}, {80, 25 * time.Millisecond, 100}}
	rows := append(hiddenLimitRows(), row{label: "A crawl of 40 hosts, time over knowing their limits", unit: unit{"×", lower}, goal: atMost(1.2)})
	enter := func(as func(string, probe) entry, name string, seek seeker, crawl func([]errand)) {
		addRun(rows, as, name, exactly(func() []float64 { return append(scoreKinds(points, seek.tenMinutes), hiddenCrawl(crawl)) }))
	}
	enter(ours, "Sluice", sluiceSeeker, keyedCrawl)
	for _, p := range []struct {
		name string
		seek seeker
	}{{"AWS SDK", awsSeeker}, {"failsafe-go", failsafeSeeker}, {"AIMD", aimdSeeker}, {"backoff", backoffSeeker}} {
		enter(peer, p.name, p.seek, p.seek.crawl)
	}

	fast := hiddenLimitRows()
	addRun(fast, ours, "Sluice", func(time.Duration) []float64 {
		return scoreKinds([]hiddenLimit{{2000, 120 * time.Millisecond, 15}}, func(s *upstream.Server, ceiling float64) {
			upstream.Play(s, sluice.PerSecond(int(ceiling*s.Limit)), upstream.Length, nil)
		})
	})

	return []table{{
		name:  "adaptive",
		title: "Finding a hidden limit",
		about: "Ten simulated minutes, start-up included, against [18 kinds of server](adaptive.md#what-it-is-tested-against), " +
			"each at 10/s and 80 ms, 25/s and 700 ms, and 80/s and 25 ms, with ceilings of 8, 2 and 100 times the limit. " +
			"Every client has the same ceiling and workers, and obeys Retry-After. The AWS SDK is its adaptive mode's rate limiter alone; " +
			"failsafe-go is its adaptive throttler and limiter, with backoff; AIMD, on x/time, halves the rate on a refusal and adds 5% a second; " +
			"backoff is exponential, with full jitter. The crawl's hosts have limits from 3 to 30/s, of five kinds, and half a minute of pages each.",
		exact: true,
		rows:  rows,
		draw:  movingLimitSVG,
	}, {
		name:  "adaptive-fast",
		title: "Finding a hidden limit of 2,000/s, by the controller alone",
		about: "As [above](#adaptive), at 2,000/s and 120 ms, with a ceiling of 15 times the limit. To save minutes, an event loop drives the controller, with no pool around it.",
		exact: true,
		brief: true,
		rows:  fast,
	}, {
		name:   "adaptive-real",
		title:  "Time to find the limit of a real server behind httprate",
		about:  "On the real clock, with a ceiling of ten times the limit: the end of the first two seconds in which 85% of the limit is used and under 5% of calls are refused.",
		unit:   unit{" s", lower},
		goal:   atMost(10),
		rounds: 1,
		brief:  true,
		rows: []row{
			{label: "50/s", entries: []entry{ours("Sluice", timeToFind(50))}},
			{label: "500/s", entries: []entry{ours("Sluice", timeToFind(500))}},
		},
	}}
}

// hiddenLimitRows returns a row for each figure of scoreKinds.
func hiddenLimitRows() []row {
	used, refused := unit{"%", higher}, unit{"%", lower}
	return []row{
		{label: "Limit used, mean", unit: used, goal: atLeast(94)},
		{label: "Limit used, worst kind", unit: used, goal: atLeast(80)},
		{label: "Calls refused beyond noise, mean", unit: refused, goal: atMost(1)},
		{label: "Calls refused, worst kind", unit: refused, goal: atMost(4)},
		{label: "Four clients, Jain's index", unit: unit{" ", higher}, goal: atLeast(0.9)},
		{label: "A server that only gets slow, limit used", unit: used, goal: atLeast(90)},
		{label: "Its latency, over unloaded", unit: unit{"×", lower}, goal: atMost(2)},
	}
}

// scoreKinds runs every kind of server that can be used fully, at each point.
func scoreKinds(points []hiddenLimit, run func(s *upstream.Server, ceiling float64)) []float64 {
	var used, refused []float64
	var shared, slow upstream.Score
	for i, kind := range upstream.Kinds() {
		if kind.Bounded {
			continue
		}
		var mean upstream.Score
		for j, p := range points {
			s, n := upstream.New(kind, p.perSecond, p.latency, uint64(9000+10*i+j)), float64(len(points))
			run(s, p.ceiling)
			score := s.Score()
			mean.Used += score.Used / n
			mean.Refused += score.Refused / n
			mean.Fairness += score.Fairness / n
			mean.Slowdown += score.Slowdown / n
		}
		used, refused = append(used, mean.Used), append(refused, mean.Refused)
		switch kind.Name {
		case "four clients":
			shared = mean
		case "only gets slow":
			slow = mean
		}
	}
	return []float64{average(used), slices.Min(used), average(refused), slices.Max(refused), shared.Fairness, slow.Used, slow.Slowdown}
}

func average(values []float64) (mean float64) {
	for _, v := range values {
		mean += v / float64(len(values))
	}
	return mean
}

// endless is an errand that never runs out, with workers for eight times the limit.
func endless(s *upstream.Server, client int, ceiling float64) errand {
	return errand{
		ceiling: int(ceiling * s.Limit), workers: 8 + int(8*s.Limit*s.Latency.Seconds()),
		more: func() bool { return true },
		call: func() upstream.Reply { return s.Call(client) },
	}
}

func (seek seeker) tenMinutes(s *upstream.Server, ceiling float64) {
	ctx, cancel := context.WithTimeout(context.Background(), upstream.Length)
	defer cancel()
	together(s.Clients, func(client int) {
		time.Sleep(time.Duration(client) * upstream.Stagger)
		seek(ctx, endless(s, client, ceiling))
	})
}

const hiddenCrawlCeiling = 100

// hiddenCrawl returns the time that crawl takes, over the time at exactly each host's limit.
func hiddenCrawl(crawl func(hosts []errand)) float64 {
	const ideal, latency = 30 * time.Second, 100 * time.Millisecond
	kinds := []string{"bucket", "bucket, Retry-After", "fixed second", "only gets slow", "calls in flight"}
	hosts := make([]errand, 40)
	for i := range hosts {
		limit := math.Round(3 * math.Pow(10, float64(i)/39))
		// A server with slots has two at least, so a low limit means slow answers.
		s := upstream.New(upstream.Named(kinds[i%len(kinds)]), limit, max(latency, time.Duration(2/limit*1e9)), uint64(9500+i))
		var pages atomic.Int64
		hosts[i] = endless(s, 0, 0)
		hosts[i].ceiling = hiddenCrawlCeiling
		hosts[i].more = func() bool { return float64(pages.Add(1)) <= ideal.Seconds()*s.Limit }
	}
	start := time.Now()
	crawl(hosts)
	return float64(time.Since(start)) / float64(ideal)
}

// crawl gives each host a seeker of its own.
func (seek seeker) crawl(hosts []errand) {
	together(len(hosts), func(i int) { seek(context.Background(), hosts[i]) })
}

func keyedCrawl(hosts []errand) {
	ctx, workers := context.Background(), 0
	for _, h := range hosts {
		workers += h.workers
	}
	k := must(pool.NewKeyed(ctx, pool.Config{Workers: workers, Queue: 1 << 20},
		pool.PerKey{Rate: sluice.PerSecond(hiddenCrawlCeiling), Adaptive: true},
		func(_ context.Context, host int) error { return retryAfter(hosts[host].call()) }))
	for i, h := range hosts {
		for h.more() {
			check(k.Submit(ctx, strconv.Itoa(i), i))
		}
	}
	check(k.Drain(ctx))
}

// timeToFind returns the seconds that a pool takes to settle at httprate's limit; at most 30.
func timeToFind(limit int) gauge {
	return func(time.Duration) float64 {
		server := httptest.NewServer(httprate.LimitBy(limit, time.Second, httprate.Key("*"))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
		defer server.Close()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		e := errand{ceiling: 10 * limit, workers: 16, call: func() upstream.Reply {
			resp := must(server.Client().Get(server.URL))
			defer resp.Body.Close()
			must(io.Copy(io.Discard, resp.Body))
			wait, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
			return upstream.Reply{Refused: resp.StatusCode == http.StatusTooManyRequests, RetryAfter: time.Duration(wait) * time.Second}
		}}
		var seen []sluice.Stats
		var found float64
		e.watch(ctx, 500*time.Millisecond, func(s sluice.Stats) bool {
			seen = append(seen, s)
			found = float64(len(seen)) / 2
			if len(seen) < 5 {
				return true
			}
			before := seen[len(seen)-5]
			accepted, refused := float64(s.Completed-before.Completed), float64(s.Retried-before.Retried)
			return found < 30 && (accepted < 0.85*2*float64(limit) || refused > 0.05*(accepted+refused) || s.Rate > 1.15*float64(limit))
		})
		return found
	}
}

// watch keeps a pool busy with e, and hands over its Stats at each tick, while more says so.
func (e errand) watch(ctx context.Context, tick time.Duration, more func(sluice.Stats) bool) {
	p := e.pool(ctx)
	together(2, func(g int) {
		if g == 0 {
			for p.Submit(ctx, 0) == nil { //nolint:revive // the condition is the work
			}
			return
		}
		defer p.Close()
		for time.Sleep(tick); more(p.Stats()); {
			time.Sleep(tick)
		}
	})
}
