package main

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/priority"
)

// callTables ask what a call costs when it need not wait.
func callTables() []table { return []table{refusalTable(), readyTable(), allocTable()} }

func refusalTable() table {
	t := table{
		name:  "allow",
		title: "tokenchan: Allow, refusing",
		brief: true,
		about: "Calls on an empty bucket. For juju that is TakeAvailable. With several goroutines, the figure is the " +
			"elapsed time over all their calls.",
		unit: nanoseconds(),
		goal: leadOver("x/time", 5),
	}
	for _, callers := range []int{1, 8} {
		t.rows = append(t.rows, row{label: counted(callers, "goroutine"), entries: []entry{
			ours("tokenchan", refusals(tokenchanBucket, callers)),
			peer("x/time", refusals(xtimeBucket, callers)),
			peer("juju", refusals(jujuBucket, callers)),
			reference("bare channel", refusals(tickerBucket, callers)),
		}})
	}
	return t
}

func refusals(open bucketMaker, callers int) workload {
	return func() (func(int), func()) {
		b := open(demand{rate: 1, burst: 1})
		return func(n int) {
			parallel(callers, n, func(_, n int) {
				for range n {
					b.allow()
				}
			})
		}, b.stop
	}
}

func readyTable() table {
	t := table{
		name:  "ready",
		title: "A call that is granted at once",
		about: "Each sample makes full buckets, for 65,536 calls or of 1,048,576 tokens, and empties them. Once C has been called, " +
			"a tokenchan moves every token through its channel, where the peers subtract a number; putting it in is included. " +
			"Push fills an empty queue that nobody reads.",
		unit: nanoseconds(),
	}
	add := func(label string, us bucketMaker, l demand, take taker) {
		t.rows = append(t.rows, row{label: label, entries: []entry{
			ours("Sluice", spend(us, l, take)),
			peer("x/time", spend(xtimeBucket, l, take)),
			peer("juju", spend(jujuBucket, l, take)),
		}})
	}
	add("Allow", tokenchanBucket, demand{waiters: 1}, byAllow)
	add("Allow, 8 goroutines", tokenchanBucket, demand{waiters: 8}, byAllow)
	add("Wait", tokenchanBucket, demand{waiters: 1}, byWait)
	add("select on C", tokenchanChannel, demand{waiters: 1}, byWait)
	add("WaitN(10)", tokenchanBucket, demand{waiters: 1, cost: 10}, byWait)
	add("WaitN(1,000)", tokenchanBucket, demand{waiters: 1, cost: 1000}, byWait)
	for i := len(t.rows) - 2; i < len(t.rows); i++ {
		t.rows[i].goal = leadOver("x/time", 2)
	}
	add("WaitN(10), after a call of C", tokenchanAfterC, demand{waiters: 1, cost: 10}, byWait)
	add("Gate.Wait", gateBucket, demand{waiters: 1}, byWait)
	t.rows = append(t.rows, row{label: "Push", entries: []entry{ours("Sluice", spend(queueRoom, demand{waiters: 1}, byWait))}})
	return t
}

// A taker is one way to take from a bucket.
type taker func(context.Context, bucket) error

func byWait(ctx context.Context, b bucket) error { return b.wait(ctx) }

func byAllow(_ context.Context, b bucket) error {
	if !b.allow() {
		return errors.New("a bucket with tokens refused")
	}
	return nil
}

// spend takes from full buckets, and opens the next when one is empty.
func spend(open bucketMaker, l demand, take taker) workload {
	size := min(max(l.cost, 1)<<16, 1<<20) // the largest Burst of a tokenchan
	return func() (func(int), func()) {
		ctx, cancel := context.WithCancel(context.Background())
		cost := max(l.cost, 1)
		return func(n int) {
			for ; n > 0; n -= size / cost {
				calls := min(n, size/cost)
				b := open(demand{rate: 1, burst: calls * cost, cost: cost})
				parallel(l.waiters, calls, func(_, n int) {
					for range n {
						check(take(ctx, b))
					}
				})
				b.stop()
			}
		}, cancel
	}
}

// gateBucket is the top tier of a Gate with three.
func gateBucket(l demand) bucket {
	tiers := []priority.Tier{{Name: "high"}, {Name: "middle"}, {Name: "low"}}
	g := must(priority.NewGate(priority.Limits{Total: sluice.PerSecond(l.rate), Burst: l.burst, Tiers: tiers}))
	return bucket{
		wait:  func(ctx context.Context) error { return g.Wait(ctx, "high") },
		allow: func() bool { return g.Allow("high") },
		stop:  g.Close,
	}
}

// queueRoom is a queue seen as a bucket of free places, which Push takes.
func queueRoom(l demand) bucket {
	q := must(leakyqueue.New[int](leakyqueue.Config{Rate: sluice.PerSecond(l.rate), Capacity: l.burst}))
	return bucket{
		wait: func(ctx context.Context) error { return q.Push(ctx, 0) },
		stop: func() { q.Close() },
	}
}

func allocTable() table {
	crowd := demand{rate: 10_000, burst: 1, waiters: 16}
	batches := demand{rate: 100_000, burst: 10, waiters: 16, cost: 10}
	one := demand{waiters: 1}
	line := func(label string, us probe, peers ...entry) row {
		return row{label: label, entries: slices.Insert(peers, 0, ours("Sluice", us))}
	}
	submit := func(label string, us probe, peers ...entry) row {
		r := line(label, us, peers...)
		r.goal = atMost(0.05)
		return r
	}
	blocked := func(open bucketMaker, l demand) probe { return flow(open.callers).allocs(l) }
	return table{
		name:  "allocs",
		title: "Allocations for each call, once warm",
		brief: true,
		about: "Counted over the whole process, to the nearest hundredth. In the paced rows 16 waiters share 10,000 calls a second, " +
			"so nearly every call blocks. Each item has a context of its own, and a worker makes up to 256 at a time.",
		unit:   count(),
		goal:   atMost(0),
		rounds: 1,
		rows: []row{
			line("Allow, refusing", allocs(refusals(tokenchanBucket, 1)), peer("x/time", allocs(refusals(xtimeBucket, 1)))),
			line("Allow, granting", allocs(spend(tokenchanBucket, one, byAllow)), peer("x/time", allocs(spend(xtimeBucket, one, byAllow)))),
			line("Wait, at once", allocs(spend(tokenchanBucket, one, byWait)), peer("x/time", allocs(spend(xtimeBucket, one, byWait)))),
			line("Wait, paced", blocked(tokenchanBucket, crowd), peer("x/time", blocked(xtimeBucket, crowd))),
			line("WaitN(10), paced", blocked(tokenchanBucket, batches), peer("x/time", blocked(xtimeBucket, batches))),
			line("Gate.Wait, paced", flow(gateFlow).allocs(crowd)),
			line("Push, paced", flow(queueFlow).allocs(crowd)),
			submit("Pool.Submit, unpaced", allocs(submissions(sluiceCrew, 4, 1)), peer("pond", allocs(submissions(pondCrew(), 4, 1)))),
			submit("Pool.Submit, paced", flow(poolFlow).allocs(crowd)),
			submit("Keyed.Submit, paced", flow(keyedFlow).allocs(crowd)),
			submit("Dispatcher.Submit, paced", flow(dispatcherFlow).allocs(crowd)),
		},
	}
}
