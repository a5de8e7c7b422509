package priority_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

func TestGateIsNeverOverUnderContention(t *testing.T) {
	l := withBurst(limits(20_000, between(5000, 15_000), tier{Max: perSec(8000), MaxWait: ms}, upTo(1000)), 10)
	begin := time.Now()
	g := gate(t, l)
	brief, cancel := context.WithTimeout(ctx, 200*ms)
	defer cancel()
	var granted [3]atomic.Uint64
	var wg sync.WaitGroup
	for i := range 24 {
		wg.Go(func() {
			for n := 0; brief.Err() == nil; n++ {
				short, cancel := context.WithTimeout(brief, time.Duration(n%4)*ms)
				if g.Allow(name(i%3)) || g.Wait(short, name(i%3)) == nil {
					granted[i%3].Add(1)
				}
				cancel()
				if i == 0 {
					assert.NoError(t, g.SetLimits(l))
				}
			}
		})
	}
	wg.Wait()
	elapsed, sum := time.Since(begin).Seconds(), 0.0
	for i, c := range l.Tiers {
		n, stats := granted[i].Load(), g.Stats()[c.Name]
		assert.Equal(t, n, stats.Admitted, "a failed call used a token")
		assert.Zero(t, stats.Waiting)
		assert.LessOrEqual(t, float64(n), 10+float64(c.Max.N)*elapsed)
		sum += float64(n)
	}
	assert.LessOrEqual(t, sum, 10+20_000*elapsed)
}

func TestIdleTierGetsNoLateTokensOfOthers(t *testing.T) {
	spaced := tier{Max: perSec(5000), Burst: 1}
	g := gate(t, withBurst(limits(1_000_000, spaced, spaced), 1000))
	defer loop(g, 0, 4)()
	for range 20 {
		time.Sleep(5 * ms)
		begin, n := time.Now(), 0
		for g.Allow("a") && n < 100 {
			n++
		}
		require.LessOrEqual(t, float64(n), 2+5000*time.Since(begin).Seconds())
	}
}

func TestSubmitRacesClose(t *testing.T) {
	const submitters, each = 50, 200
	var fates [submitters * each]atomic.Int32 // +1 when accepted, -1 when settled
	var handled atomic.Int32
	underWay := make(chan struct{})
	cfg := priority.Config[int]{
		Limits:  limits(20_000, tier{Queue: 5}, tier{Queue: 20, Workers: 2}, tier{Queue: 20, MaxWait: ms}),
		Workers: 4,
		OnDrop:  func(_ string, n int, _ error) { fates[n].Add(-1) },
	}
	begin := time.Now()
	d := dispatch(t, cfg, func(ctx context.Context, n int) error {
		if n%50 == 0 && sluice.Attempt(ctx) == 1 {
			return sluice.RetryAfter(0, nil)
		}
		if fates[n].Add(-1); handled.Add(1) == 1000 {
			close(underWay)
		}
		return nil
	})
	var wg sync.WaitGroup
	for s := range submitters {
		wg.Go(func() {
			for n := s * each; n < (s+1)*each; n++ {
				if err := d.Submit(ctx, name(s%3), n); err == nil {
					fates[n].Add(1)
				} else if !errors.Is(err, sluice.ErrClosed) {
					t.Error(err)
				}
			}
		})
	}
	for range 2 {
		wg.Go(func() {
			<-underWay
			for _, todo := range d.Close() {
				for _, n := range todo {
					fates[n].Add(-1)
				}
			}
		})
	}
	wg.Wait()
	assert.LessOrEqual(t, float64(handled.Load()), 1+20_000*time.Since(begin).Seconds())
	for n := range fates {
		require.Zero(t, fates[n].Load(), "item %d", n)
	}
}
