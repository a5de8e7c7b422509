package main

import (
	"context"
	"math"
	"runtime/debug"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/pool"
)

// cpuTables ask what the whole process spends on pacing, and on standing by.
func cpuTables() []table {
	even := tokenCPUTable(func(int) int { return 1 })
	even.name, even.title = "cpu-even", "Process CPU for each paced token, at Burst 1"
	even.about = "User and system time of the whole process, timers and scheduler included, over the tokens actually delivered. " +
		"The peers fall short of these rates, so their timers serve fewer tokens. Every figure includes one atomic addition " +
		"that counts the token."
	even.goal = meanLeadBy(6)
	burst := tokenCPUTable(func(perSecond int) int { return perSecond / 50 })
	burst.name, burst.title = "cpu-burst", "Process CPU for each paced token, with a large Burst"
	burst.about = "The same, with a Burst of 20 ms of the rate, which lets the peers reach it. With 16 waiters x/time/rate " +
		"can run over its limit; those tokens count too, and lower its figure."
	burst.goal, burst.chart = meanLeadBy(4), true
	return []table{even, burst, itemCPUTable(), idleTable()}
}

func tokenCPUTable(burstAt func(perSecond int) int) table {
	t := table{unit: nanoseconds(), rounds: 3}
	for _, perSecond := range []int{80_000, 250_000, 1_000_000} {
		for _, waiters := range []int{1, 16} {
			l := demand{rate: perSecond, burst: burstAt(perSecond), waiters: waiters}
			cpu := func(open bucketMaker) probe { return flow(open.callers).cpu(l) }
			us := []entry{ours("tokenchan Wait", cpu(tokenchanBucket)), ours("tokenchan C", cpu(tokenchanChannel))}
			label := commas(perSecond) + "/s, " + counted(waiters, "waiter")
			t.rows = append(t.rows, row{label: label, entries: append(us, bucketPeers(l, cpu)...)})
		}
	}
	return t
}

func itemCPUTable() table {
	t := table{
		name:  "cpu-item",
		title: "Process CPU for each paced item",
		about: "The same measure, from Push or Submit to the consumer or handler, with a Burst of 20 ms of the rate. " +
			"Each peer is a channel whose workers wait on that limiter; beside the Gate it is the limiter alone. " +
			"The peers keep no keys or tiers. At 10,000/s nearly all of everybody's cost is one timer wake-up a millisecond.",
		unit:   nanoseconds(),
		rounds: 3,
	}
	for _, l := range []demand{{rate: 10_000, burst: 200, waiters: 1}, {rate: 250_000, burst: 5000, waiters: 16}} {
		add := func(part string, f flow, theirs func(bucketMaker) flow) {
			peers := bucketPeers(l, func(open bucketMaker) probe { return theirs(open).cpu(l) })
			t.rows = append(t.rows, row{label: part + ", " + l.String(), entries: append(peers, ours("Sluice", f.cpu(l)))})
		}
		workers := func(open bucketMaker) flow { return open.workers }
		add("leakyqueue", queueFlow, workers)
		add("Pool", poolFlow, workers)
		add("Keyed", keyedFlow, workers)
		add("Dispatcher", dispatcherFlow, workers)
		add("Gate", gateFlow, func(open bucketMaker) flow { return open.callers })
	}
	t.rows[len(t.rows)-1].goal = leadOver("x/time", 1.5)
	return t
}

func idleTable() table {
	l := demand{rate: 1000, burst: 1, waiters: 1}
	ctx := context.Background()
	usedBucket := func(open bucketMaker) probe {
		return idleCPU(func() func() {
			b := open(l)
			check(b.wait(ctx))
			return b.stop
		})
	}
	usedQueue := idleCPU(func() func() {
		q := must(leakyqueue.New[int](leakyqueue.Config{Rate: sluice.PerSecond(l.rate), Capacity: 1}))
		check(q.Push(ctx, 0))
		<-q.Out()
		return func() { q.Close() }
	})
	usedPool := idleCPU(func() func() {
		p := must(pool.New(ctx, pool.Config{Workers: 1, Rate: sluice.PerSecond(l.rate), Queue: 1}, handler(func() {})))
		check(p.Submit(ctx, 0))
		return func() { p.Close() }
	})
	return table{
		name:  "idle",
		title: "Share of a core used by 10,000 idle buckets, queues or pools",
		brief: true,
		about: "Each has a rate of 1,000/s, was used once and is then left alone. The ticker channel is given a rate of 100/s: " +
			"at 1,000/s it would swamp the machine. x/time has nothing to run, so its figure is the floor of the measurement.",
		unit:   unit{"%", lower},
		goal:   bound("under 1", func(v float64) bool { return v < 1 }),
		rounds: 3,
		rows: []row{
			{label: "10,000 buckets", entries: []entry{
				ours("Sluice", usedBucket(tokenchanBucket)),
				reference("x/time", usedBucket(xtimeBucket)),
				reference("ticker channel", usedBucket(func(demand) bucket { return tickerBucket(demand{rate: 100, burst: 1}) })),
			}},
			{label: "10,000 leaky queues", entries: []entry{ours("Sluice", usedQueue)}},
			{label: "10,000 paced pools", entries: []entry{ours("Sluice", usedPool)}},
		},
	}
}

// idleCPU is a probe for the percentage of a core, to a tenth, that 10,000 of
// what open makes use while nobody calls them.
func idleCPU(open func() (stop func())) gauge {
	return func(d time.Duration) float64 {
		for range 10_000 {
			defer open()()
		}
		debug.FreeOSMemory() // or the runtime does so during the sample
		time.Sleep(settling)
		start, cpu := time.Now(), processCPU()
		time.Sleep(2 * d)
		return math.Round(1000*float64(processCPU()-cpu)/float64(time.Since(start))) / 10
	}
}
