package pool_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// tick divides every interval and pause, so the model sees each instant that matters.
const tick = 100 * ms

// bucket is a token bucket kept as the time at which it is full again. Starts
// that each find a token in it are within Burst + Rate×T on every span.
type bucket struct {
	interval, fullAt time.Duration
	burst            int
}

func (b *bucket) hasToken(now time.Duration) bool {
	return b.fullAt-now <= time.Duration(b.burst-1)*b.interval
}

func (b *bucket) spend(now time.Duration) { b.fullAt = max(b.fullAt, now) + b.interval }

type modelKey struct {
	bucket
	name           string
	workers, queue int
	resume         time.Duration
	waiting        []int
	running        int
}

// call is a handler that runs until the model gives it a result.
type call struct {
	item   int
	result chan error
}

// model follows a Keyed through random operations, one at a time.
type model struct {
	*rand.Rand
	t      *testing.T
	pool   *pool.Keyed[int]
	cfg    pool.Config
	now    time.Duration
	all    bucket
	keys   []*modelKey
	owner  []*modelKey // by item
	begun  chan call
	active []call
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, all: bucket{burst: 1}, begun: make(chan call, 100)}
	m.cfg = pool.Config{Workers: 1 + m.IntN(6), Queue: 1 + m.IntN(30), Attempts: 1000}
	if m.IntN(2) == 0 {
		m.all = bucket{interval: m.ticks(3), burst: 1 + m.IntN(3)}
		m.cfg.Rate, m.cfg.Burst = sluice.Every(m.all.interval), m.all.burst
	}
	limits := func() pool.PerKey {
		return pool.PerKey{Rate: sluice.Every(m.ticks(15)), Burst: 1 + m.IntN(3), Workers: m.IntN(3), Queue: m.IntN(8)}
	}
	defaults := limits()
	m.pool = openKeyed(t, m.cfg, defaults, func(ctx context.Context, i int) error {
		c := call{i, make(chan error)}
		m.begun <- c
		select {
		case err := <-c.result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	for i := range 1 + m.IntN(12) {
		name, own := fmt.Sprint(i), defaults
		if m.IntN(3) == 0 {
			own = limits()
			require.NoError(t, m.pool.Override(name, own))
		}
		m.keys = append(m.keys, &modelKey{
			bucket:  bucket{interval: own.Rate.Per, burst: own.Burst},
			name:    name,
			workers: cmp.Or(own.Workers, defaults.Workers, 1000),
			queue:   cmp.Or(own.Queue, defaults.Queue, 1000),
		})
	}
	return m
}

func (m *model) ticks(most int) time.Duration { return time.Duration(1+m.IntN(most)) * tick }

func (m *model) waiting() (n int) {
	for _, k := range m.keys {
		n += len(k.waiting)
	}
	return n
}

// obstacle names what keeps k's first item from starting, if anything does.
func (m *model) obstacle(k *modelKey) string {
	switch {
	case len(k.waiting) == 0:
		return "no item"
	case len(m.active) >= m.cfg.Workers:
		return "no worker"
	case k.running >= k.workers:
		return "the key's cap on workers"
	case m.now < k.resume:
		return "a pause"
	case !k.hasToken(m.now):
		return "the key's rate"
	case !m.all.hasToken(m.now):
		return "the overall rate"
	}
	return ""
}

func (m *model) submit(k *modelKey) {
	err := m.pool.TrySubmit(bg, k.name, len(m.owner))
	if len(k.waiting) >= k.queue || m.waiting() >= m.cfg.Queue {
		require.ErrorIs(m.t, err, sluice.ErrFull)
		return
	}
	require.NoError(m.t, err)
	k.waiting, m.owner = append(k.waiting, len(m.owner)), append(m.owner, k)
}

func (m *model) finish(i int) {
	c := m.active[i]
	k := m.owner[c.item]
	m.active = slices.Delete(m.active, i, i+1)
	k.running--
	if m.IntN(8) > 0 {
		c.result <- nil
		return
	}
	pause := m.ticks(10) - tick
	k.resume, k.waiting = max(k.resume, m.now+pause), append(k.waiting, c.item)
	slices.Sort(k.waiting)
	c.result <- sluice.RetryAfter(pause, nil)
}

func (m *model) act() {
	switch k, dice := m.keys[m.IntN(len(m.keys))], m.IntN(100); {
	case dice < 25:
		m.submit(k)
	case dice < 55 && len(m.active) > 0:
		m.finish(m.IntN(len(m.active)))
	case dice == 98:
		m.cfg.Workers = 1 + m.IntN(6)
		require.NoError(m.t, m.pool.SetWorkers(m.cfg.Workers))
	case dice == 99:
		d := m.ticks(30)
		k.resume = max(k.resume, m.now+d)
		m.pool.Pause(k.name, d)
	default:
		m.now += tick
		time.Sleep(tick)
	}
}

// check asserts that all that has started could, and that nothing else can.
func (m *model) check() {
	synctest.Wait()
	begun := make(map[int]call)
	for len(m.begun) > 0 {
		c := <-m.begun
		require.NotContains(m.t, begun, c.item)
		begun[c.item] = c
	}
	for _, item := range slices.Sorted(maps.Keys(begun)) {
		k := m.owner[item]
		require.Empty(m.t, m.obstacle(k), "item %d started at %v", item, m.now)
		require.Equal(m.t, k.waiting[0], item, "out of order at %v", m.now)
		k.waiting, m.active = k.waiting[1:], append(m.active, begun[item])
		k.running++
		k.spend(m.now)
		m.all.spend(m.now)
	}
	for _, k := range m.keys {
		if m.obstacle(k) == "" {
			m.t.Fatalf("a worker is idle at %v while key %s is ready", m.now, k.name)
		}
	}
}

func TestKeyedAgreesWithItsModel(t *testing.T) {
	for seed := range uint64(100) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newModel(t, seed)
			for range 500 {
				m.act()
				m.check()
			}
			stats := m.pool.Stats()
			require.Equal(t, m.waiting(), stats.Waiting)
			require.Len(t, m.active, stats.Running)
			require.Positive(t, stats.Completed)

			for _, c := range m.active {
				m.owner[c.item].waiting = append(m.owner[c.item].waiting, c.item)
			}
			left := m.pool.Close()
			for _, k := range m.keys {
				require.Equal(t, slices.Sorted(slices.Values(k.waiting)), left[k.name], "still to do in key %s", k.name)
			}
		})
	}
}
