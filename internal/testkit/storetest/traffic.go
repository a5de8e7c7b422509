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
	"github.com/sluice/sluice/internal/booking"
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
	receipt booking.Receipt
}

type traffic struct {
	t       *testing.T
	rng     *rand.Rand
	store   sluice.Store
	limits  []booking.Limit
	now     time.Duration
	seq     uint64
	uses    []*use // in the order of their charges
	flights []flight
	replies []booking.Reply
}

// Traffic plays a seeded mix of waiting, runs, cancels, refunds, debts, pauses and
// plain claims on an empty Store, and requires that what the calls really cost stays
// within the limits, wherever within its margin each arrives. It returns the replies.
//
// pass moves the Store's clock on, and returns its time. With round, every time and
// interval is whole milliseconds, so that Stores with different ticks decide alike.
func Traffic(t *testing.T, store sluice.Store, seed uint64, steps int, round bool, pass func(time.Duration) time.Time) []booking.Reply {
	t.Helper()
	rng := rand.New(rand.NewPCG(seed, 1))
	tr := &traffic{t: t, rng: rng, store: store}
	for i := range 1 + rng.IntN(3) {
		l := booking.LimitOf(Limit(pick(rng, sluice.TokenBucket, pick(rng, Algorithms()...)), pick(rng, 5, 20, 100), pick(rng, 200*ms, time.Second, 4*time.Second)))
		if !round {
			l.Rate.N, l.Rate.Per = l.Rate.N+rng.IntN(7), l.Rate.Per+time.Duration(rng.IntN(999))*time.Microsecond
		}
		if l.Burst > 0 {
			l.Burst = pick(rng, 1, 3, 10, 100)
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

func (tr *traffic) take(l booking.Limit) {
	u := &use{start: tr.now, cost: make([]int64, len(tr.limits))}
	u.cost[0] = 1 + tr.rng.Int64N(l.Quota()/3+1)
	d, err := tr.store.Take(context.Background(), sluice.Claim{
		Key: "k", N: int(u.cost[0]), Limit: sluice.Limit{Algorithm: sluice.Algorithm(l.Algorithm), Rate: l.Rate, Burst: l.Burst},
	})
	require.NoError(tr.t, err)
	if d.Allowed {
		tr.uses = append(tr.uses, u)
	}
}

func (tr *traffic) book() {
	rng := tr.rng
	tr.seq++
	req := booking.Request{Key: "k", Owner: 1 + rng.Uint64N(3), Seq: tr.seq, Limits: tr.limits, Horizon: pick(rng, 0, 20*ms, 20*ms, 48*ms)}
	if req.Owner == 3 {
		req.Tier, req.Headroom = 1, 0.1
	}
	if rng.IntN(60) == 0 {
		req.Pause = 150 * ms
	}
	if tr.seq%47 == 0 {
		req.Probe = 30 * ms
	}
	tr.correct(&req)
	for range pick(rng, 0, 1, 1, 1, 2) {
		call := booking.Call{Times: pick(rng, 1, 1, 3, 12)}
		for _, l := range tr.limits {
			call.Cost = append(call.Cost, pick(rng, 1, 1, rng.Int64N(l.Quota()/3+1), rng.Int64N(l.Quota()+1)))
		}
		req.Calls = append(req.Calls, call)
	}
	grants := tr.send(&req).Grants

	// Some runs are not used to their end.
	kept := len(grants)
	if kept > 0 && rng.IntN(4) == 0 {
		kept = rng.IntN(kept)
		unused := req.Refunds(grants)[kept*len(tr.limits):]
		slices.Reverse(unused)
		tr.send(&booking.Request{Key: "k", Corrections: unused})
	}
	for _, g := range grants[:kept] {
		for range g.Times {
			u := &use{start: tr.now + g.Wait, cost: slices.Clone(req.Calls[0].Cost)}
			tr.uses, tr.flights = append(tr.uses, u), append(tr.flights, flight{u, g.Receipt})
			if req.Calls[0].Times--; req.Calls[0].Times == 0 {
				req.Calls = req.Calls[1:]
			}
		}
	}
	if rng.IntN(5) == 0 { // as if the reply had been lost
		req.Calls = nil
		tr.send(&req)
	}
}

// correct may add to req the corrections of one recent call.
func (tr *traffic) correct(req *booking.Request) {
	if len(tr.flights) == 0 || tr.rng.IntN(3) == 0 {
		return
	}
	at := max(len(tr.flights)-1-tr.rng.IntN(pick(tr.rng, 2, 8, 40)), 0)
	f := tr.flights[at]
	tr.flights = slices.Delete(tr.flights, at, at+1)
	debt := &use{start: tr.now, cost: make([]int64, len(tr.limits)), debt: true}
	for i, l := range tr.limits {
		n := pick(tr.rng, -f.cost[i], -f.cost[i], -tr.rng.Int64N(f.cost[i]+1), tr.rng.Int64N(l.Quota()/2+2))
		req.Corrections = append(req.Corrections, booking.Correction{Limit: l, Receipt: f.receipt, N: n})
		f.cost[i], debt.cost[i] = f.cost[i]+min(n, 0), max(n, 0)
	}
	tr.uses = append(tr.uses, debt)
}

func (tr *traffic) send(req *booking.Request) (reply booking.Reply) {
	require.NoError(tr.t, booking.Of(tr.store).Book(context.Background(), req, &reply))
	tr.replies = append(tr.replies, reply)
	return reply
}

// exceeds reports whether the last of the uses breaks the i-th limit, l: whether some
// span around it holds more than l allows, if the span's first call is a margin late.
func exceeds(l *booking.Limit, i int, uses []*use) bool {
	at, per := uses[len(uses)-1].start, l.Rate.Per
	uses = slices.SortedFunc(slices.Values(uses), func(a, b *use) int { return int(min(max(a.start-b.start, -1), 1)) })
	for last := len(uses) - 1; last >= 0 && uses[last].start >= at; last-- {
		var sum int64
		for first := last; first >= 0; first-- {
			from, to := uses[first].start, uses[last].start
			if sum += uses[first].cost[i]; from > at || sum <= l.Quota() {
				continue
			}
			switch span := to - from - l.Margin; l.Algorithm {
			case booking.TokenBucket:
				if (sum-l.Quota())*int64(per) > int64(span)*int64(l.Rate.N) {
					return true
				}
			case booking.FixedWindow:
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
