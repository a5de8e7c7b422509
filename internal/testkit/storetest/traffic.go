package storetest

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
)

// A use is a call that was made, at its real cost on each limit, or a debt.
type use struct {
	start time.Duration
	cost  []int64
	debt  bool
}

// A flight is a granted call that may yet be corrected.
type flight struct {
	*use
	booked time.Duration // its start, on the Store's clock
}

type traffic struct {
	t       *testing.T
	rng     *rand.Rand
	store   sluice.Store
	limits  []reserve.Limit
	now     time.Duration
	tickets [4]time.Duration // by waiter
	uses    []*use           // in the order of their charges
	flights []flight
	replies []reserve.Reply
}

// Traffic plays a seeded mix of waiting, runs, cancels, refunds, debts, pauses and
// plain claims on an empty Store, and requires that what the calls really cost stays
// within the limits, wherever within its margin each arrives. It returns the replies.
//
// pass moves the Store's clock on, and returns its time. With round, every time and
// interval is whole milliseconds, so that Stores with different ticks decide alike.
func Traffic(t *testing.T, store sluice.Store, seed uint64, steps int, round bool, pass func(time.Duration) time.Time) []reserve.Reply {
	t.Helper()
	rng := rand.New(rand.NewPCG(seed, 1))
	tr := &traffic{t: t, rng: rng, store: store}
	for i := range 1 + rng.IntN(3) {
		l := onKey(Limit(pick(rng, sluice.TokenBucket, pick(rng, Algorithms()...)), pick(rng, 5, 20, 100), pick(rng, 200*ms, time.Second, 4*time.Second)))
		if !round {
			l.Rate.N, l.Rate.Per = l.Rate.N+rng.IntN(7), l.Rate.Per+time.Duration(rng.IntN(999))*time.Microsecond
		}
		if l.Quota = int64(l.Rate.N); l.Algorithm == reserve.TokenBucket {
			l.Quota = pick[int64](rng, 1, 3, 10, 100)
		}
		if l.Margin = pick(rng, 0, 0, 5*ms, 60*ms); i > 0 {
			l.Name = strconv.Itoa(i)
		}
		tr.limits = append(tr.limits, l)
	}
	for range steps {
		tr.now = time.Duration(pass(time.Duration(pick(rng, 0, 0, 1, 5, rng.IntN(40), rng.IntN(40), rng.IntN(600))) * ms).UnixNano())
		if first := tr.limits[0]; first.Margin == 0 && rng.IntN(10) == 0 {
			tr.take(first)
		} else {
			tr.book()
		}
	}
	for i := range tr.limits {
		for j, u := range tr.uses {
			if !u.debt && u.cost[i] > 0 {
				require.False(t, exceeds(&tr.limits[i], i, tr.uses[:j+1]), "seed %d: call %d, at %v, exceeds %+v", seed, j, u.start, tr.limits[i])
			}
		}
	}
	require.Greater(t, len(tr.uses), steps/50, "seed %d admitted too little to show anything", seed)
	return tr.replies
}

func (tr *traffic) take(l reserve.Limit) {
	u := &use{start: tr.now, cost: make([]int64, len(tr.limits))}
	u.cost[0] = 1 + tr.rng.Int64N(l.Quota/3+1)
	c := sluice.Claim{Key: "k", N: int(u.cost[0]), Limit: sluice.Limit{Algorithm: sluice.Algorithm(l.Algorithm), Rate: l.Rate}}
	if l.Algorithm == reserve.TokenBucket {
		c.Limit.Burst = int(l.Quota)
	}
	d, err := tr.store.Take(context.Background(), c)
	require.NoError(tr.t, err)
	if d.Allowed {
		tr.uses = append(tr.uses, u)
	}
}

func (tr *traffic) book() {
	rng, id := tr.rng, 1+tr.rng.Uint32N(3)
	req := reserve.Request{Limits: slices.Clone(tr.limits), MaxWait: pick(rng, 0, 40*ms, 40*ms, 96*ms)}
	req.Waiter = reserve.Waiter{ID: id, Tier: 1, Ticket: tr.tickets[id], Lease: 300 * ms, Scopes: []reserve.Scope{{Key: "k"}}}
	if id == 3 {
		req.Waiter.Tier = 2
		for i := range req.Limits {
			req.Limits[i].Keep = req.Limits[i].Quota / 10
		}
	}
	if rng.IntN(60) == 0 {
		req.Waiter.Pause = 150 * ms
	}
	tr.correct(&req)
	var costs [][]int64 // of each call
	for range pick(rng, 0, 1, 1, 1, 2) {
		call := reserve.Call{Times: pick(rng, 1, 1, 3, 12), Urgent: rng.IntN(4) == 0}
		for _, l := range tr.limits {
			call.Cost = append(call.Cost, pick(rng, 1, 1, rng.Int64N(l.Quota/3+1), rng.Int64N(l.Quota+1)))
		}
		req.Calls, costs = append(req.Calls, call), append(costs, slices.Repeat([][]int64{call.Cost}, call.Times)...)
	}
	reply := tr.send(&req)
	tr.tickets[id] = req.Waiter.Ticket

	// Some runs are not used to their end.
	kept := len(reply.Starts)
	if kept > 0 && rng.IntN(4) == 0 {
		kept = rng.IntN(kept)
		unused := reserve.Request{Limits: tr.limits}
		for k := len(reply.Starts) - 1; k >= kept; k-- {
			for i, n := range costs[k] {
				unused.Corrections = append(unused.Corrections, reserve.Correction{Limit: i, Start: reply.Starts[k], N: -n})
			}
		}
		tr.send(&unused)
	}
	for k, start := range reply.Starts[:kept] {
		u := &use{start: tr.now + start - reply.Now, cost: slices.Clone(costs[k])}
		tr.uses, tr.flights = append(tr.uses, u), append(tr.flights, flight{u, start})
	}
}

// correct may add to req the corrections of one recent call.
func (tr *traffic) correct(req *reserve.Request) {
	if len(tr.flights) == 0 || tr.rng.IntN(3) == 0 {
		return
	}
	at := max(len(tr.flights)-1-tr.rng.IntN(pick(tr.rng, 2, 8, 40)), 0)
	f := tr.flights[at]
	tr.flights = slices.Delete(tr.flights, at, at+1)
	debt := &use{start: tr.now, cost: make([]int64, len(tr.limits)), debt: true}
	for i, l := range tr.limits {
		n := pick(tr.rng, -f.cost[i], -f.cost[i], -tr.rng.Int64N(f.cost[i]+1), tr.rng.Int64N(l.Quota/2+2))
		req.Corrections = append(req.Corrections, reserve.Correction{Limit: i, Start: f.booked, N: n})
		f.cost[i], debt.cost[i] = f.cost[i]+min(n, 0), max(n, 0)
	}
	tr.uses = append(tr.uses, debt)
}

func (tr *traffic) send(req *reserve.Request) reserve.Reply {
	tr.replies = append(tr.replies, send(tr.t, tr.store, req))
	return tr.replies[len(tr.replies)-1]
}

// exceeds reports whether the last of the uses breaks the i-th limit, l: whether some
// span around it holds more than l allows, if the span's first call is a margin late.
func exceeds(l *reserve.Limit, i int, uses []*use) bool {
	at, per := uses[len(uses)-1].start, l.Rate.Per
	uses = slices.SortedFunc(slices.Values(uses), func(a, b *use) int { return int(min(max(a.start-b.start, -1), 1)) })
	for last := len(uses) - 1; last >= 0 && uses[last].start >= at; last-- {
		var sum int64
		for first := last; first >= 0; first-- {
			from, to := uses[first].start, uses[last].start
			if sum += uses[first].cost[i]; from > at || sum <= l.Quota {
				continue
			}
			switch span := to - from - l.Margin; l.Algorithm {
			case reserve.TokenBucket:
				if (sum-l.Quota)*int64(per) > int64(span)*int64(l.Rate.N) {
					return true
				}
			case reserve.FixedWindow:
				if (from+l.Margin)/per >= to/per {
					return true
				}
			default:
				if span < per {
					return true
				}
			}
		}
	}
	return false
}
