package quota_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

var familySeeds = flag.Int("families", 25, "how many random families to try on each Store")

// A member is one Key of a random family, with its Quota in each process.
type member struct {
	parent   *member
	limits   string
	inFlight int
	maxWait  time.Duration
	quotas   []*quota.Quota

	running int
	calls   []madeCall
}

type madeCall struct {
	at     time.Time
	tokens int // what it really used, which is no more than it was charged
}

// familyModel is random traffic on a random family. SetLimits only goes between a member's own
// limits and those with a further one, so its own hold throughout.
type familyModel struct {
	t       *testing.T
	mu      sync.Mutex
	members []*member
	closed  bool // some Quota has been
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func TestRandomFamilies(t *testing.T) {
	for name, store := range stores() {
		for seed := range *familySeeds {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { playFamily(t, rand.New(rand.NewPCG(uint64(seed), 1)), store(t)) })
			})
		}
	}
}

func playFamily(t *testing.T, r *rand.Rand, store sluice.Store) {
	m := &familyModel{t: t}
	m.build(r, store)
	grain := pick(r, time.Nanosecond, 50*ms) // on a coarse one, much happens in the same instant
	var wg sync.WaitGroup
	for range 4 + r.IntN(20) {
		own := rand.New(rand.NewPCG(r.Uint64(), 2))
		wg.Go(func() {
			for range 12 {
				time.Sleep(time.Duration(own.Int64N(int64(pick(own, 5*ms, 300*ms)))).Truncate(grain))
				m.call(own)
			}
		})
	}
	m.disturb(r, store)
	wg.Wait()

	time.Sleep(2 * time.Minute)
	far, _ := store.(*quotatest.Far)
	if far != nil {
		before := far.Requests.Load()
		time.Sleep(time.Minute)
		require.Equal(t, before, far.Requests.Load(), "requests while idle")
	}
	for _, n := range m.members {
		m.checkNeverOver(n)
		for _, q := range n.quotas {
			require.Zero(t, q.Stats().Running+q.Stats().Waiting)
			d, err := q.Peek(bg, tokens(100))
			require.True(t, d.Allowed && d.ResetAfter == 0 || errors.Is(err, sluice.ErrClosed), "left over: %+v, %v", d, err)
		}
	}
}

func (m *familyModel) build(r *rand.Rand, store sluice.Store) {
	processes := 1
	if store != nil {
		processes += r.IntN(3)
	}
	for i := range 1 + r.IntN(6) {
		n := &member{inFlight: pick(r, 0, 0, 1, 3, 8), maxWait: pick(r, 0, 0, 0, 2*time.Second)}
		n.limits = pick(r, "5/s", "200/s", "20/s burst 1", "300/s burst 5", "3/s sliding-log", "10/s fixed-window") +
			pick(r, "", ", 300 tokens/s", ", 300 tokens/s sliding-log", ", 200 tokens/s burst 150", ", 500 tokens/s fixed-window")
		if i > 0 {
			n.parent = pick(r, m.members[0], pick(r, m.members...))
			n.limits = pick(r, n.limits, "")
		}
		for p := range processes {
			c := quota.Config{Key: fmt.Sprint("k", i), Store: store, InFlight: n.inFlight, MaxWait: n.maxWait, Attempts: 3}
			require.NoError(m.t, c.Limits.UnmarshalText([]byte(n.limits)))
			if n.parent != nil {
				c.Parent = n.parent.quotas[p]
			}
			q := quotatest.New(m.t, c)
			n.quotas = append(n.quotas, q)
		}
		m.members = append(m.members, n)
		m.t.Logf("k%d under k%d, %d processes: %q, InFlight %d", i, slices.Index(m.members, n.parent), processes, n.limits, n.inFlight)
	}
}

// disturb changes limits, closes Quotas and breaks the Store.
func (m *familyModel) disturb(r *rand.Rand, store sluice.Store) {
	for range r.IntN(6) {
		time.Sleep(time.Duration(r.Int64N(int64(3 * time.Second))))
		n := pick(r, m.members...)
		q, span := pick(r, n.quotas...), time.Duration(r.Int64N(int64(5*time.Second)))
		far, _ := store.(*quotatest.Far)
		switch action := r.IntN(8); {
		case action == 0:
			m.t.Log("Close")
			m.mu.Lock()
			m.closed = true
			m.mu.Unlock()
			q.Close()
		case action == 1 && far != nil:
			m.t.Log("Down")
			far.Down.Store(true)
			time.Sleep(span)
			far.Down.Store(false)
		case action == 2 && far != nil:
			m.t.Log("LoseReplies")
			far.LoseReplies.Add(2)
		default:
			var own, tighter quota.Limits
			require.NoError(m.t, own.UnmarshalText([]byte(n.limits)))
			require.NoError(m.t, tighter.UnmarshalText([]byte(n.limits)))
			if tighter == nil {
				tighter = quota.Limits{}
			}
			extra := sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.Rate{N: r.IntN(3), Per: 2 * time.Second}}
			tighter[quota.Calls] = append(tighter[quota.Calls], extra)
			m.t.Log("SetLimits", tighter, q.SetLimits(tighter))
			time.Sleep(span)
			_ = q.SetLimits(own) // it may be closed
		}
	}
	if far, ok := store.(*quotatest.Far); ok {
		time.Sleep(time.Second)
		far.LoseReplies.Store(0)
	}
}

func (m *familyModel) call(r *rand.Rand) {
	const hung = 3 * time.Hour
	n, patience, estimate := pick(r, m.members...), pick(r, hung, hung, hung, 30*ms, time.Second), pick(r, 0, 1, 10, 10, 100)
	ctx, cancel := context.WithTimeout(bg, patience)
	defer cancel()
	err := pick(r, n.quotas...).Do(ctx, tokens(estimate), func(ctx context.Context) (err error) {
		used, settles := estimate, false
		switch r.IntN(20) {
		case 0:
			used, err = 0, sluice.RetryAfter(pick(r, 0, 700*ms), errRefused)
		case 1:
			err = sluice.Backoff(50*ms, errRefused)
		case 2, 3, 4, 5, 6, 7, 8, 9:
			used, settles = r.IntN(estimate+1), true
		}
		m.begin(n, used)
		defer m.end(n)
		time.Sleep(pick(r, 0, 0, ms, 10*ms, 50*ms, 400*ms, pick(r, time.Second, time.Second, 0, 25*time.Second)))
		if settles {
			return quota.Settle(ctx, tokens(used))
		}
		return err
	})
	switch {
	case errors.Is(err, context.DeadlineExceeded) && patience == hung:
		m.t.Errorf("hung: %v", err)
	case err == nil, errors.Is(err, context.DeadlineExceeded), errors.Is(err, errRefused), errors.Is(err, sluice.ErrClosed):
	case !errors.Is(err, sluice.ErrDropped) || n.maxWait == 0:
		m.t.Errorf("unexpected: %v", err)
	}
}

func (m *familyModel) begin(n *member, used int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ; n != nil; n = n.parent {
		n.running++
		n.calls = append(n.calls, madeCall{time.Now(), used})
		if n.inFlight > 0 && n.running > n.inFlight && !m.closed { // a closed Quota renews nothing
			m.t.Errorf("over: %d in flight of %d", n.running, n.inFlight)
		}
	}
}

func (m *familyModel) end(n *member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ; n != nil; n = n.parent {
		n.running--
	}
}

// checkNeverOver allows each span the 20 ms of promise 1, and a distant Store's round trip.
func (m *familyModel) checkNeverOver(n *member) {
	const slack = 40 * ms
	var limits quota.Limits
	require.NoError(m.t, limits.UnmarshalText([]byte(n.limits)))
	for unit, list := range limits {
		l := list[0]
		for i, first := range n.calls {
			sum := 0
			for _, c := range n.calls[i:] {
				sum += map[string]int{quota.Calls: 1, "tokens": c.tokens}[unit]
				span, most := c.at.Sub(first.at)+slack, l.Rate.N
				if l.Algorithm == sluice.TokenBucket {
					most = l.Burst + int(span.Seconds()*float64(l.Rate.N))
				} else if span >= l.Rate.Per || l.Algorithm == sluice.FixedWindow && c.at.Unix() != first.at.Unix() {
					break
				}
				if sum > most {
					m.t.Errorf("over: %d %s in %v under %q", sum, unit, span-slack, n.limits)
					return
				}
			}
		}
	}
}
