package main

import "slices"

// shareTables ask how much of a rate reaches callers who keep waiting.
func shareTables() []table {
	tables := []table{burstOneTable(), bucketShareTable(), itemShareTable(), priorityShareTable()}
	for i := range tables {
		tables[i].unit, tables[i].goal, tables[i].rounds = percentOf(), between(99, 101), 3
		tables[i].brief = !tables[i].chart
	}
	return tables
}

func bucketShares(l demand, us ...entry) []entry {
	share := func(open bucketMaker) probe { return flow(open.callers).share(l) }
	entries := slices.Concat([]entry{ours("tokenchan", share(tokenchanBucket))}, us, bucketPeers(l, share))
	if l.cost <= 1 {
		entries = append(entries, peer("ticker channel", share(tickerBucket)))
	}
	return entries
}

func burstOneTable() table {
	t := table{
		name:  "share",
		title: "Share of the rate delivered at Burst 1",
		about: "One goroutine calls Wait in a loop, and asks for evenly spaced tokens. Go's timers fire late, and a limiter " +
			"that forgets the tokens that came due meanwhile falls short. The peers are golang.org/x/time/rate, " +
			"juju/ratelimit, go.uber.org/ratelimit (with a slack of Burst - 1) and the textbook channel that gets a token on each " +
			"tick of a time.Ticker. Above 1,000/s Sluice reaches the rate only because it delivers a millisecond's tokens together, " +
			"so its spacing is no finer than that. x/time/rate reaches the rate too if it is given a burst of 20 ms, which it " +
			"may then also spend at once after any idle time. A sample starts once the first Burst is spent.",
		chart: true,
	}
	for _, perSecond := range []int{1000, 10_000, 1_000_000} {
		roomy := flow(bucketMaker(xtimeBucket).callers).share(demand{rate: perSecond, burst: perSecond / 50, waiters: 1})
		entries := append(bucketShares(demand{rate: perSecond, burst: 1, waiters: 1}), reference("x/time, burst 20 ms", roomy))
		t.rows = append(t.rows, row{label: commas(perSecond) + "/s", entries: entries})
	}
	return t
}

// crowds are demands with many waiters, a large Burst, or both.
func crowds() []demand {
	return []demand{
		{rate: 100, burst: 1, waiters: 5000},
		{rate: 1_000_000, burst: 1, waiters: 16},
		{rate: 1_000_000, burst: 1, waiters: 5000},
		{rate: 1_000_000, burst: 20_000, waiters: 1},
	}
}

func bucketShareTable() table {
	t := table{
		name:  "share-waiters",
		title: "Share of the rate delivered to many waiters, or with a large Burst",
		about: "As above, through Wait, WaitN and a select on C. Over 100% breaks the limit, as x/time/rate can under " +
			"contention: it reads the clock outside its lock. The waiters of juju and uber " +
			"cannot be interrupted, so those two sit out a row whose line would take long to serve.",
	}
	for _, l := range crowds() {
		channel := ours("tokenchan C", flow(bucketMaker(tokenchanChannel).callers).share(l))
		t.rows = append(t.rows, row{label: l.String(), entries: bucketShares(l, channel)})
	}
	l := demand{rate: 1_000_000, burst: 1000, waiters: 16, cost: 1000}
	t.rows = append(t.rows, row{label: l.String() + ", WaitN(1,000)", entries: bucketShares(l)})
	return t
}

func itemShareTable() table {
	t := table{
		name:  "share-items",
		title: "Share of the rate delivered by a queue or a paced pool",
		about: "One goroutine keeps the queue full, and the waiters are its consumers or workers. A leakyqueue has no Burst. " +
			"Keyed has ten keys, each with a tenth of the rate. The peer is a channel whose workers wait on x/time/rate.",
	}
	add := func(l demand, more ...entry) {
		entries := []entry{ours("Pool", flow(poolFlow).share(l)), peer("x/time", flow(bucketMaker(xtimeBucket).workers).share(l))}
		if l.burst == 1 {
			entries = append(entries, ours("leakyqueue", flow(queueFlow).share(l)))
		}
		t.rows = append(t.rows, row{label: l.String(), entries: append(entries, more...)})
	}
	for _, l := range []demand{{rate: 10_000, burst: 1, waiters: 1}, {rate: 100_000, burst: 1, waiters: 16}} {
		add(l, ours("Keyed", flow(keyedFlow).share(l)), ours("Map", flow(mapFlow).share(l)), ours("Each", flow(eachFlow).share(l)))
	}
	for _, l := range crowds() {
		add(l)
	}
	return t
}

func priorityShareTable() table {
	t := table{
		name:  "share-tiers",
		title: "Share of Total delivered by priority tiers",
		about: "Three tiers with a Min of 50, 20 and 5% of Total. The Dispatcher has all three backlogged, and the waiters are " +
			"its workers. The Gate's waiters are spread over the tiers.",
	}
	for _, total := range []int{200, 100_000} {
		for _, waiters := range []int{1, 64} {
			l := demand{rate: total, burst: 1, waiters: waiters}
			t.rows = append(t.rows, row{label: l.String(), entries: []entry{
				ours("Dispatcher", flow(dispatcherFlow).share(l)),
				ours("Gate", flow(gateFlow).share(l)),
			}})
		}
	}
	return t
}
