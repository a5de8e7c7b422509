package quota_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

func childOf(t *testing.T, parent *quota.Quota, key, limits string, c quota.Config) *quota.Quota {
	c.Parent, c.Key = parent, key
	if limits != "" {
		c.Limits = quota.MustParse(limits)
	}
	q, err := quota.New(c)
	require.NoError(t, err)
	return q
}

// child returns the scene of a child, with no Margin, on the same clock.
func (s *scene) child(key, limits string) *scene {
	c := &scene{Quota: childOf(s.t, s.Quota, key, limits, noMargin), t: s.t, start: s.start}
	s.t.Cleanup(c.callers.Wait)
	return c
}

func TestNewNamesABadFamily(t *testing.T) {
	parent := open(t, "1/s", quota.Config{Store: quotatest.Memory(t)})
	for field, c := range map[string]quota.Config{
		"Key":      {Parent: parent},
		"Store":    {Parent: parent, Key: "k", Store: quotatest.Memory(t)},
		"Parent":   {Parent: open(t, "1/s", quota.Config{Adaptive: true}), Key: "k"},
		"Adaptive": {Parent: open(t, "1 tokens/s", quota.Config{}), Key: "k", Adaptive: true},
	} {
		_, err := quota.New(c)
		require.ErrorIs(t, err, sluice.ErrInvalid, field)
		require.ErrorContains(t, err, field)
	}
	parent.Close()
	_, err := quota.New(quota.Config{Parent: parent, Key: "k"})
	require.ErrorIs(t, err, sluice.ErrClosed)
}

func TestACallIsChargedToChildAndParentOrNeither(t *testing.T) {
	play(t, "100 tokens/h", noMargin, func(s *scene) {
		a, b := s.child("a", "60 tokens/min"), s.child("b", "")
		a.expect(bg, tokens(61), sluice.ErrTooLarge, 0)
		b.expect(bg, nil, sluice.ErrInvalid, 0)
		a.expect(bg, tokens(60), nil, 0)
		a.expect(bg, tokens(30), nil, time.Hour) // by then b has taken the parent's
		b.expect(bg, tokens(40), nil, 0)         // a keeps no room while its own limit holds it back
		a.callers.Wait()
		assert.Equal(s.t, sluice.Stats{}, s.Stats(), "the children's calls are their own")
	})
}

func TestChildrenOfOneNameShareTheirCounts(t *testing.T) {
	play(t, "100/h", noMargin, func(s *scene) {
		first := s.child("a", "1/h")
		first.expect(bg, nil, nil, 0)
		first.Close()
		s.child("b", "1/h").child("a", "1/h").expect(bg, nil, nil, 0)
		again := s.child("a", "1/h")
		again.expect(bg, nil, nil, time.Hour)
		again.callers.Wait()
	})
}

func TestSettleReachesTheParentAndItsOtherChildren(t *testing.T) {
	play(t, "100 tokens/day", noMargin, func(s *scene) {
		a, b := s.child("a", "100 tokens/day"), s.child("b", "")
		require.NoError(s.t, a.Do(bg, tokens(100), func(ctx context.Context) error {
			b.callers.Go(func() {
				assert.NoError(s.t, b.Do(bg, tokens(70), nothing))
				assert.InDelta(s.t, 1500*ms, s.now(), 10, "it does not wait for its next poll")
			})
			time.Sleep(1500 * ms)
			return quota.Settle(ctx, tokens(30))
		}))
		b.callers.Wait()
	})
}

func TestARefusalPausesItsQuotaAndTheChildren(t *testing.T) {
	play(t, "100/s burst 100", noMargin, func(s *scene) {
		a, b := s.child("a", ""), s.child("b", "")
		refuse := func(q *scene, d time.Duration) {
			require.Error(s.t, q.Do(s.within(ms), nil, func(context.Context) error { return sluice.RetryAfter(d, nil) }))
		}
		grandchild := a.child("x", "")
		refuse(a, time.Minute)
		s.expect(bg, nil, nil, 0)
		b.expect(bg, nil, nil, 0)
		grandchild.expect(bg, nil, nil, time.Minute)
		refuse(s, time.Second)
		b.expect(bg, nil, nil, time.Second)
		s.child("new", "").expect(s.within(ms), nil, context.DeadlineExceeded, 0)
		grandchild.callers.Wait()
	})
}

func TestAParentsSetLimitsAndCloseReachItsChildren(t *testing.T) {
	play(t, "1/h", noMargin, func(s *scene) {
		c := s.child("a", "").child("b", "")
		c.expect(bg, nil, nil, 0)
		c.expect(bg, nil, nil, time.Second)
		c.expect(bg, nil, sluice.ErrClosed, 2*time.Second)
		time.Sleep(time.Second)
		require.NoError(s.t, s.SetLimits(quota.MustParse("2/h")))
		time.Sleep(time.Second)
		s.Close()
		c.callers.Wait()
		require.ErrorIs(s.t, c.Wait(bg), sluice.ErrClosed)
	})
}

func TestAChildsDoInAHandlerOfItsParentsPoolIsInvalid(t *testing.T) {
	play(t, "100/s", noMargin, func(s *scene) {
		child := s.child("a", "")
		p, err := pool.New(bg, pool.Config{Workers: 1, Limiter: s.Quota}, func(ctx context.Context, _ int) error { return child.Do(ctx, nil, nothing) })
		require.NoError(s.t, err)
		defer p.Close()
		require.ErrorIs(s.t, p.Do(bg, 1), sluice.ErrInvalid)
	})
}

func TestAHundredChildrenShareTheirParentEvenlyAndCheaply(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		parent, server := open(t, "50/s", quota.Config{Store: store}), quotatest.NewUpstream(quota.MustParse("50/s"))
		ctx, cancel := context.WithTimeout(bg, 40*time.Second)
		defer cancel()
		var children [100]*quota.Quota
		var calls [100]int
		for i := range children {
			children[i] = childOf(t, parent, fmt.Sprint(i), "5/s", quota.Config{})
		}
		crowd(len(children), func(i int) error {
			return children[i].Do(ctx, nil, func(context.Context) error { server.Arrive(0); calls[i]++; time.Sleep(30 * ms); return nil })
		})
		assert.Zero(t, server.Refused())
		assert.Greater(t, server.Accepted(quota.Calls), 40*50*93/100)
		assert.GreaterOrEqual(t, slices.Min(calls[:]), slices.Max(calls[:])-3)
		if far, ok := store.(*quotatest.Far); ok {
			assert.Less(t, far.Requests.Load(), int64(5*server.Accepted(quota.Calls)))
		}
	})
}

func TestAChildForEachRequestLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent := open(t, "1000k/s burst 1000", quota.Config{})
		heapAfter := func(from, requests int) int64 {
			for i := range requests {
				c := childOf(t, parent, fmt.Sprint(from+i), "1/s", quota.Config{})
				require.NoError(t, c.Wait(bg))
				c.Close()
				time.Sleep(10 * ms)
			}
			var m runtime.MemStats
			runtime.GC()
			runtime.GC() // a sync.Pool keeps its owner alive through one
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		before := heapAfter(0, 1000)
		assert.Less(t, heapAfter(1000, 10_000)-before, int64(1<<20))
	})
}

// gauge counts running calls.
type gauge struct {
	mu        sync.Mutex
	now, most int
	done      atomic.Int64
}

func (g *gauge) call(d time.Duration) func(context.Context) error {
	add := func(n int) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.now += n
		g.most = max(g.most, g.now)
	}
	return func(context.Context) error {
		add(1)
		time.Sleep(d)
		add(-1)
		g.done.Add(1)
		return nil
	}
}
