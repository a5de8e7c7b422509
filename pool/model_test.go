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
	workers, queue int // 0: no cap
	ordered        bool
	resume         time.Duration
	waiting        []int
	delayed        map[int]time.Duration // until when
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

	callers  map[int]*caller // of Do, until it has returned
	reported chan *sluice.ItemError
	tries    map[int]int
	stats    sluice.Stats
	draining bool
	shutDown bool
}

// caller is a call of Do.
type caller struct {
	cancel func()
	result chan error
}

// backoff is every Backoff's wait. With its random part, it ends within the fourth tick.
const backoff = 3*tick + tick/10

func newModel(t *testing.T, seed uint64) *model {
	m := &model{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, all: bucket{burst: 1}, begun: make(chan call, 100)}
	m.cfg = pool.Config{Workers: 1 + m.IntN(6), Queue: 1 + m.IntN(30), Attempts: 3}
	m.callers, m.tries, m.reported = map[int]*caller{}, map[int]int{}, make(chan *sluice.ItemError, 1)
	m.cfg.OnError = func(e *sluice.ItemError) error {
		m.reported <- e
		return nil
	}
	if m.IntN(2) == 0 {
		m.all = bucket{interval: m.ticks(3), burst: 1 + m.IntN(3)}
		m.cfg.Rate, m.cfg.Burst = sluice.Every(m.all.interval), m.all.burst
	}
	limits := func() pool.PerKey {
		l := pool.PerKey{Rate: sluice.Every(m.ticks(15)), Burst: 1 + m.IntN(3), Workers: m.IntN(3), Queue: m.IntN(8)}
		l.Ordered = l.Workers < 2 && m.IntN(3) == 0
		return l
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
			if defaults.Ordered {
				own.Workers = 0
			}
			require.NoError(t, m.pool.Override(name, own))
		}
		m.keys = append(m.keys, &modelKey{
			bucket:  bucket{interval: own.Rate.Per, burst: own.Burst},
			name:    name,
			delayed: map[int]time.Duration{},
			workers: cmp.Or(own.Workers, defaults.Workers),
			ordered: own.Ordered || defaults.Ordered,
			queue:   cmp.Or(own.Queue, defaults.Queue, 1000),
		})
	}
	return m
}

func (m *model) ticks(most int) time.Duration { return time.Duration(1+m.IntN(most)) * tick }

func (m *model) waiting() (n int) {
	for _, k := range m.keys {
		n += len(k.waiting) + len(k.delayed)
	}
	return n
}

// obstacle names what keeps k's first item from starting, if anything does.
func (m *model) obstacle(k *modelKey) string {
	switch {
	case len(k.waiting) == 0:
		return "no item"
	case m.shutDown:
		return "Shutdown"
	case len(m.active) >= m.cfg.Workers:
		return "no worker"
	case k.workers > 0 && k.running >= k.workers:
		return "the key's cap on workers"
	case k.ordered && k.running+len(k.delayed) > 0:
		return "an earlier item of its Ordered key"
	case m.now < k.resume:
		return "a pause"
	case !k.hasToken(m.now):
		return "the key's rate"
	case !m.all.hasToken(m.now):
		return "the overall rate"
	}
	return ""
}

// leavesWorkers reports that k must leave the free workers to keys that have none.
func (m *model) leavesWorkers(k *modelKey) bool {
	if k.running == 0 || k.workers > 0 || len(m.active) < m.cfg.Workers-m.cfg.Workers/4 {
		return false
	}
	return slices.ContainsFunc(m.keys, func(other *modelKey) bool {
		heldBack := m.now < other.resume || other.ordered && len(other.delayed) > 0
		return len(other.waiting) > 0 && other.running == 0 && !heldBack
	})
}

func (m *model) submit(k *modelKey) {
	item, full := len(m.owner), len(k.waiting)+len(k.delayed) >= k.queue || m.waiting() >= m.cfg.Queue
	switch {
	case m.draining || m.shutDown:
		require.ErrorIs(m.t, m.pool.Submit(bg, k.name, item), sluice.ErrClosed)
		require.ErrorIs(m.t, m.pool.Do(bg, k.name, item), sluice.ErrClosed)
		return
	case full:
		require.ErrorIs(m.t, m.pool.TrySubmit(bg, k.name, item), sluice.ErrFull)
		m.stats.Refused++
		return
	case m.IntN(3) == 0:
		ctx, cancel := context.WithCancel(bg)
		c := &caller{cancel, make(chan error, 1)}
		m.callers[item] = c
		go func() { c.result <- m.pool.Do(ctx, k.name, item) }()
	default:
		require.NoError(m.t, m.pool.TrySubmit(bg, k.name, item))
	}
	m.stats.Admitted++
	k.waiting, m.owner = append(k.waiting, item), append(m.owner, k)
}

// answer checks that the item's Do returns now, and with what. It is false for an item from Submit.
func (m *model) answer(item int, want error) bool {
	c := m.callers[item]
	if c == nil {
		return false
	}
	synctest.Wait()
	require.Len(m.t, c.result, 1, "Do of item %d", item)
	require.ErrorIs(m.t, <-c.result, want)
	delete(m.callers, item)
	return true
}

// end takes the i-th running item off its worker.
func (m *model) end(i int) (call, *modelKey) {
	c := m.active[i]
	m.active = slices.Delete(m.active, i, i+1)
	m.owner[c.item].running--
	return c, m.owner[c.item]
}

func (m *model) finish(i int) {
	c, k := m.end(i)
	dice, pause := m.IntN(8), m.ticks(9)
	switch dice {
	case 0:
		k.resume = max(k.resume, m.now+pause)
		c.result <- sluice.RetryAfter(pause, errBoom)
	case 1:
		c.result <- sluice.Backoff(backoff>>(m.tries[c.item]-1), errBoom)
	case 2:
		c.result <- errBoom
	default:
		c.result <- nil
		m.stats.Completed++
		m.answer(c.item, nil)
		return
	}
	switch {
	case dice == 2 || m.tries[c.item] == m.cfg.Attempts || m.shutDown && m.callers[c.item] != nil:
		if m.stats.Failed++; !m.answer(c.item, errBoom) {
			e := <-m.reported
			require.ErrorIs(m.t, e, errBoom)
			require.Equal(m.t, sluice.ItemError{Key: k.name, Item: c.item, Attempts: m.tries[c.item], Err: e.Err}, *e)
		}
	case dice == 1:
		k.delayed[c.item] = m.now + 4*tick
	default:
		k.waiting = slices.Sorted(slices.Values(append(k.waiting, c.item)))
	}
}

// takeOut removes the key's waiting and delayed items that match, and returns them in order.
func (k *modelKey) takeOut(match func(int) bool) []int {
	all := slices.AppendSeq(slices.Clone(k.waiting), maps.Keys(k.delayed))
	all = slices.DeleteFunc(all, func(item int) bool { return !match(item) })
	k.waiting = slices.DeleteFunc(k.waiting, match)
	maps.DeleteFunc(k.delayed, func(item int, _ time.Duration) bool { return match(item) })
	return slices.Sorted(slices.Values(all))
}

func anyItem(int) bool { return true }

// drop checks what Do returns for those of the items that came from it, and returns the rest.
func (m *model) drop(items []int, why error) (rest []int) {
	for _, item := range items {
		if m.stats.Dropped++; !m.answer(item, why) {
			rest = append(rest, item)
		}
	}
	return rest
}

func (m *model) cancelOne() {
	item := slices.Sorted(maps.Keys(m.callers))[m.IntN(len(m.callers))]
	m.callers[item].cancel()
	if i := slices.IndexFunc(m.active, func(c call) bool { return c.item == item }); i >= 0 {
		m.end(i)
		m.stats.Failed++
		m.answer(item, context.Canceled)
	} else {
		m.drop(m.owner[item].takeOut(func(i int) bool { return i == item }), context.Canceled)
	}
}

// turnAwayCallers checks that each Do whose item is not running has returned.
func (m *model) turnAwayCallers() {
	for _, k := range m.keys {
		m.drop(k.takeOut(func(item int) bool { return m.callers[item] != nil }), sluice.ErrClosed)
	}
}

func (m *model) stopped() bool {
	return len(m.active) == 0 && (m.shutDown || m.draining && m.waiting() == 0)
}

func (m *model) act() {
	switch k, dice := m.keys[m.IntN(len(m.keys))], m.IntN(100); {
	case dice < 25:
		m.submit(k)
	case dice < 55 && len(m.active) > 0:
		m.finish(m.IntN(len(m.active)))
	case dice < 55:
	case dice < 58 && len(m.callers) > 0:
		m.cancelOne()
	case dice == 97:
		removed := m.pool.Remove(k.name)
		require.Equal(m.t, m.drop(k.takeOut(anyItem), sluice.ErrDropped), removed)
	case dice == 98:
		m.cfg.Workers = 1 + m.IntN(6)
		require.NoError(m.t, m.pool.SetWorkers(m.cfg.Workers))
	case dice == 99:
		d := m.ticks(30)
		k.resume = max(k.resume, m.now+d)
		m.pool.Pause(k.name, d)
	default:
		m.tick()
	}
}

// tick lets a tick pass. A Backoff ends between two, so its key is paused until the next.
func (m *model) tick() {
	for _, k := range m.keys {
		if slices.Contains(slices.Collect(maps.Values(k.delayed)), m.now+tick) {
			k.resume = max(k.resume, m.now+tick)
			m.pool.Pause(k.name, tick)
			m.check()
		}
	}
	m.now += tick
	time.Sleep(tick)
}

// check asserts that all that has started could, and that nothing else can.
func (m *model) check() {
	synctest.Wait()
	for _, k := range m.keys {
		due := k.takeOut(func(item int) bool { return k.delayed[item] > 0 && k.delayed[item] <= m.now })
		k.waiting = slices.Sorted(slices.Values(append(k.waiting, due...)))
	}
	begun := make(map[int]call)
	for len(m.begun) > 0 {
		c := <-m.begun
		require.NotContains(m.t, begun, c.item)
		begun[c.item] = c
	}
	for _, item := range slices.Sorted(maps.Keys(begun)) {
		k := m.owner[item]
		require.Empty(m.t, m.obstacle(k), "item %d started at %v", item, m.now)
		if len(begun) == 1 { // of several, any may have been first
			require.False(m.t, m.leavesWorkers(k), "item %d took one of the last workers at %v", item, m.now)
		}
		require.Equal(m.t, k.waiting[0], item, "out of order at %v", m.now)
		k.waiting, m.active = k.waiting[1:], append(m.active, begun[item])
		if k.running++; m.tries[item] > 0 {
			m.stats.Retried++
		}
		m.tries[item]++
		k.spend(m.now)
		m.all.spend(m.now)
	}
	for _, k := range m.keys {
		if m.obstacle(k) == "" && !m.leavesWorkers(k) {
			m.t.Fatalf("a worker is idle at %v while key %s is ready", m.now, k.name)
		}
	}
	got := m.pool.Stats()
	m.stats.Waiting, m.stats.Running, m.stats.Waited = m.waiting(), len(m.active), got.Waited
	require.Equal(m.t, m.stats, got)
	require.Empty(m.t, m.reported)
	for item, c := range m.callers {
		require.Empty(m.t, c.result, "Do of item %d has returned", item)
	}
	select {
	case <-m.pool.Done():
		require.True(m.t, m.stopped())
	default:
		require.False(m.t, m.stopped())
	}
}

func (m *model) run(steps int) {
	for ; steps > 0 && !m.stopped(); steps-- {
		m.act()
		m.check()
	}
}

func TestKeyedAgreesWithItsModel(t *testing.T) {
	for seed := range uint64(100) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newModel(t, seed)
			m.run(400)
			require.Positive(t, m.stats.Completed)
			gone, cancel := context.WithCancel(bg)
			cancel()
			if m.draining = seed&1 != 0; m.draining {
				require.ErrorIs(t, m.pool.Drain(gone), context.Canceled)
				m.check()
				m.run(m.IntN(200))
			}
			if m.shutDown = seed&2 != 0; m.shutDown {
				require.ErrorIs(t, m.pool.Shutdown(gone), context.Canceled)
				m.turnAwayCallers()
				m.check()
				m.run(m.IntN(20))
			}

			left := m.pool.Close()
			m.turnAwayCallers()
			for _, c := range m.active {
				if k := m.owner[c.item]; !m.answer(c.item, context.Canceled) {
					k.waiting = append(k.waiting, c.item)
				}
			}
			for _, k := range m.keys {
				require.Equal(t, k.takeOut(anyItem), left[k.name], "still to do in key %s", k.name)
			}
			require.Empty(t, m.reported)
		})
	}
}
