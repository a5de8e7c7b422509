package priority_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/quota"
)

// A scripted item knows how each of its tries will go, and counts its endings.
type scripted struct {
	tenant string
	tokens int
	takes  time.Duration
	errs   []error // of its first tries; the next succeeds
	viaDo  bool

	accepted bool
	tries    atomic.Int32
	ends     atomic.Int32
}

func (s *scripted) Cost() quota.Cost { return quota.Cost{"tokens": s.tokens} }

// runner is what a Dispatcher and a Keyed have in common.
type runner interface {
	Submit(context.Context, string, *scripted) error
	Do(context.Context, string, *scripted) error
	SetWorkers(int) error
	Drain(context.Context) error
	Shutdown(context.Context) error
	Close() map[string][]*scripted
}

func newScripted(r *rand.Rand) *scripted {
	s := &scripted{
		tenant: name(r.IntN(3)), tokens: []int{1, 1, 10, 50, 100, 5000}[r.IntN(6)],
		takes: time.Duration(r.IntN(4)) * 100 * ms, viaDo: r.IntN(2) == 0,
	}
	failure := errors.New("failed")
	for r.IntN(3) == 0 {
		wait := time.Duration(r.IntN(4)) * 100 * ms
		s.errs = append(s.errs, []error{sluice.Backoff(wait, failure), sluice.RetryAfter(wait+100*ms, failure), failure}[r.IntN(3)])
	}
	return s
}

func TestEveryItemEndsOnceAndOnlyTriesAreChargedUnderAQuota(t *testing.T) {
	for _, kind := range []string{"keys", "tiers", "shedding"} {
		for seed := range uint64(40) {
			bubble(t, fmt.Sprint(kind, "/", seed), func(t *testing.T) { playAtRandom(t, kind, rand.New(rand.NewPCG(seed, 0))) })
		}
	}
}

func playAtRandom(t *testing.T, kind string, r *rand.Rand) {
	const calls = 1000
	q, err := quota.New(quota.Config{Limits: quota.MustParse("100 tokens/s burst 100, 1/day burst 1000"), Margin: -1})
	require.NoError(t, err)
	defer q.Close()

	var tries atomic.Int64
	handle := func(ctx context.Context, s *scripted) error {
		tries.Add(1)
		try := int(s.tries.Add(1)) - 1
		select {
		case <-time.After(s.takes + 1):
		case <-ctx.Done():
			return ctx.Err()
		}
		if try < len(s.errs) {
			return s.errs[try]
		} else if !s.viaDo {
			s.ends.Add(1)
		}
		return nil
	}
	onError := func(e *sluice.ItemError) error {
		e.Item.(*scripted).ends.Add(1)
		return nil
	}
	var p runner
	var keyed *pool.Keyed[*scripted]
	if kind == "keys" {
		keyed, err = pool.NewKeyed(ctx, pool.Config{Workers: 1 + r.IntN(4), Queue: 1 + r.IntN(8), Limiter: q, OnError: onError},
			pool.PerKey{Rate: perSec(5), Workers: r.IntN(3), Queue: r.IntN(4)}, handle)
		p = keyed
	} else {
		tiers := make([]tier, 3)
		for i := range tiers {
			tiers[i] = tier{Queue: 1 + r.IntN(8), Workers: r.IntN(3)}
			if r.IntN(2) == 0 {
				tiers[i].Max = perSec(5)
			}
			if kind == "shedding" {
				tiers[i].MaxWait = time.Duration(r.IntN(4)) * 300 * ms
			}
		}
		cfg := priority.Config[*scripted]{
			Limits: limits(0, tiers...), Workers: 1 + r.IntN(4), Limiter: q, OnError: onError,
			OnDrop: func(_ string, s *scripted, _ error) { s.ends.Add(1) },
		}
		if r.IntN(2) == 0 {
			cfg.Key = func(s *scripted) string { return s.tenant }
		}
		p, err = priority.New(ctx, cfg, handle)
	}
	require.NoError(t, err)

	var items []*scripted
	var callers sync.WaitGroup
	for range 60 {
		s, to, patience := newScripted(r), name(r.IntN(3)), time.Duration(1+r.IntN(30))*100*ms
		items = append(items, s)
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			if s.viaDo {
				_ = p.Do(ctx, to, s)
			} else {
				s.accepted = p.Submit(ctx, to, s) == nil
			}
		})
		switch n := r.IntN(20); {
		case n == 0:
			require.NoError(t, p.SetWorkers(1+r.IntN(4)))
		case n == 1 && keyed != nil:
			for _, s := range keyed.Remove(to) {
				s.ends.Add(1)
			}
		case n > 10:
			time.Sleep(time.Duration(1+r.IntN(3)) * 100 * ms)
		}
	}

	soon, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	switch r.IntN(3) {
	case 0:
		assert.NoError(t, p.Drain(soon))
	case 1:
		assert.NoError(t, p.Shutdown(soon))
	}
	for _, left := range p.Close() {
		for _, s := range left {
			s.ends.Add(1)
		}
	}
	callers.Wait()
	for i, s := range items {
		assert.Equal(t, map[bool]int32{true: 1}[s.accepted], s.ends.Load(), "endings of item %d", i)
	}

	assert.Zero(t, q.Stats().Running+q.Stats().Waiting)
	unused := func(n int64) bool {
		brief, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return q.Do(brief, quota.Cost{quota.Calls: int(n), "tokens": 0}, func(context.Context) error { return nil }) == nil
	}
	assert.True(t, unused(calls-tries.Load()), "a call was charged and not made")
	assert.False(t, unused(1), "a call was made and not charged")
}
