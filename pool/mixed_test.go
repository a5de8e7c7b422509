package pool_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

// priced is an item that costs 1 to 4 tokens, or now and then more than a mix's Quota holds.
type priced int

func (i priced) Cost() quota.Cost {
	if i%37 == 36 {
		return quota.Cost{"tokens": 1000}
	}
	return quota.Cost{"tokens": 1 + int(i)%4}
}

func (i priced) key() string  { return fmt.Sprint(int(i) % 3) }
func (i priced) fromDo() bool { return i%4 == 1 }

// A mix is a batched or an Ordered pool with random settings.
type mix struct {
	*rand.Rand
	t     *testing.T
	seed  int
	fates tally
	tries tally

	submit, do func(context.Context, priced) error
	remove     func(key string) []priced
	close      func() []priced
	pool       interface {
		Drain(context.Context) error
		Shutdown(context.Context) error
		Stats() sluice.Stats
	}
}

// ended counts an end for each of the items, none of which may have come from Do.
func (m *mix) ended(items ...priced) {
	for _, i := range items {
		assert.False(m.t, i.fromDo(), "item %d is its caller's alone", i)
		m.fates[i].Add(1)
	}
}

// try is one try of an item.
func (m *mix) try(i priced) error {
	switch (int(i)*7 + int(m.tries[i].Add(1))*3 + m.seed) % 41 {
	case 0:
		return errBoom
	case 1, 2, 3:
		return sluice.Backoff(tick, errBoom)
	case 4, 5:
		return sluice.RetryAfter(0, errBoom)
	case 6:
		return sluice.RetryAfter(8*tick, errBoom)
	}
	if !i.fromDo() {
		m.ended(i)
	}
	return nil
}

func (m *mix) config() pool.Config {
	cfg := pool.Config{Workers: 1 + m.IntN(4), Queue: 1 + m.IntN(12), Attempts: 3}
	if m.IntN(4) > 0 {
		cfg.OnError = func(e *sluice.ItemError) error {
			item := e.Item.(priced)
			time.Sleep(time.Duration(item%2) * tick)
			m.ended(item)
			m.ended(m.remove(item.key())...)
			return nil
		}
	}
	switch m.IntN(6) {
	case 0:
	case 1:
		cfg.Rate, cfg.Adaptive = sluice.Every(tick), m.IntN(2) == 0
	case 2:
		cfg.Limiter = limiterFunc(func(ctx context.Context) error { return take(tick)(ctx, 0) })
	default:
		q, err := quota.New(quota.Config{
			Limits: quota.MustParse("20 tokens/s burst 10"), InFlight: m.IntN(3), MaxWait: time.Duration(m.IntN(4)) * tick,
		})
		require.NoError(m.t, err)
		m.t.Cleanup(q.Close)
		cfg.Limiter = q
	}
	return cfg
}

func (m *mix) openBatched() {
	size := pool.Batch{Size: 1 + m.IntN(6), Linger: time.Duration(m.IntN(3)) * tick}
	p, err := pool.NewBatched(bg, m.config(), size, func(_ context.Context, items []priced) error {
		time.Sleep(time.Duration(items[0]%3) * tick)
		errs := make(pool.Errors, len(items))
		for n, i := range items {
			errs[n] = m.try(i)
		}
		return errs
	})
	require.NoError(m.t, err)
	m.pool, m.submit, m.do, m.close = p, p.Submit, p.Do, p.Close
	m.remove = func(string) []priced { return nil }
}

func (m *mix) openOrdered() {
	var running [3]atomic.Bool
	var latest [3]priced // of the items from Submit, which are accepted in order
	k, err := pool.NewKeyed(bg, m.config(), pool.PerKey{Ordered: true, Queue: m.IntN(4)}, func(_ context.Context, i priced) error {
		assert.False(m.t, running[i%3].Swap(true), "item %d runs beside another of its key", i)
		defer running[i%3].Store(false)
		if !i.fromDo() {
			assert.GreaterOrEqual(m.t, i, latest[i%3])
			latest[i%3] = i
		}
		time.Sleep(time.Duration(i%5) * tick / 2)
		return m.try(i)
	})
	require.NoError(m.t, err)
	m.pool, m.remove = k, k.Remove
	m.submit = func(ctx context.Context, i priced) error { return k.Submit(ctx, i.key(), i) }
	m.do = func(ctx context.Context, i priced) error { return k.Do(ctx, i.key(), i) }
	m.close = func() []priced {
		left := k.Close()
		return slices.Concat(left["0"], left["1"], left["2"])
	}
}

// A hang fails too, as the bubble's deadlock or as the end of the hour.
func TestEveryMixOfSettingsEndsEachItemOnce(t *testing.T) {
	const items = 80
	for seed := range 300 {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &mix{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), t: t, seed: seed, fates: make(tally, items), tries: make(tally, items)}
			if seed%2 == 0 {
				m.openBatched()
			} else {
				m.openOrdered()
			}
			hour, cancel := context.WithTimeout(bg, time.Hour)
			defer cancel()
			var callers sync.WaitGroup
			for i := range priced(items) {
				patience := time.Duration(1+m.IntN(20)) * tick
				if i.fromDo() {
					callers.Go(func() {
						ctx, cancel := context.WithTimeout(bg, patience)
						defer cancel()
						_ = m.do(ctx, i) // whatever it says, that is the item's end
						m.fates[i].Add(1)
					})
				} else if m.submit(hour, i) != nil {
					m.ended(i)
				}
				if m.IntN(2) == 0 {
					pass(tick / 2)
				}
			}
			switch m.IntN(3) { // their error is that of an item, if there is no OnError
			case 0:
				_ = m.pool.Drain(hour)
			case 1:
				_ = m.pool.Shutdown(hour)
			}
			m.ended(m.close()...)
			callers.Wait()
			require.NoError(t, hour.Err())
			m.fates.requireAll(t, 1)
			s := m.pool.Stats()
			assert.Zero(t, s.Waiting)
			assert.Zero(t, s.Running)
		})
	}
}
