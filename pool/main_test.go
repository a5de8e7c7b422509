package pool_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var (
	bg      = context.Background()
	errBoom = errors.New("boom")
	// lax is a limit that no test reaches.
	lax = pool.PerKey{Rate: sluice.PerSecond(10_000_000), Burst: 1 << 20}
)

type handler = func(context.Context, int) error

func succeed(context.Context, int) error { return nil }

// hang is a handler that runs until it is cancelled.
func hang(ctx context.Context, _ int) error {
	<-ctx.Done()
	return ctx.Err()
}

// take returns a handler that runs for d, unless it is cancelled.
func take(d time.Duration) handler {
	return func(ctx context.Context, _ int) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type limiterFunc func(context.Context) error

func (f limiterFunc) Wait(ctx context.Context) error { return f(ctx) }

// anyPool is what a Pool and one key of a Keyed have in common.
type anyPool interface {
	Submit(context.Context, int) error
	TrySubmit(context.Context, int) error
	Do(context.Context, int) error
	Shutdown(context.Context) error
	Done() <-chan struct{}
	SetWorkers(int) error
	Stats() sluice.Stats
	Drain(context.Context) error
	Close() []int
}

type oneKey struct {
	*pool.Keyed[int]
	key string
}

func (k oneKey) Submit(ctx context.Context, i int) error    { return k.Keyed.Submit(ctx, k.key, i) }
func (k oneKey) TrySubmit(ctx context.Context, i int) error { return k.Keyed.TrySubmit(ctx, k.key, i) }
func (k oneKey) Do(ctx context.Context, i int) error        { return k.Keyed.Do(ctx, k.key, i) }
func (k oneKey) Close() []int                               { return k.Keyed.Close()[k.key] }

// kind is one of the two types of pool.
type kind string

const (
	plain kind = "Pool"
	keyed kind = "Keyed"
)

// open returns a pool that is closed when the test ends.
func (k kind) open(t *testing.T, cfg pool.Config, h handler) anyPool {
	t.Helper()
	return k.openUnder(bg, t, cfg, h)
}

func (k kind) openUnder(ctx context.Context, t *testing.T, cfg pool.Config, h handler) anyPool {
	t.Helper()
	var p anyPool
	var err error
	if k == plain {
		p, err = pool.New(ctx, cfg, h)
	} else {
		one := oneKey{key: "key"}
		one.Keyed, err = pool.NewKeyed(ctx, cfg, lax, h)
		p = one
	}
	require.NoError(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

func openKeyed(t *testing.T, cfg pool.Config, each pool.PerKey, h handler) *pool.Keyed[int] {
	t.Helper()
	k, err := pool.NewKeyed(bg, cfg, each, h)
	require.NoError(t, err)
	t.Cleanup(func() { k.Close() })
	return k
}

// bothLive runs test for each kind, on the real clock.
func bothLive(t *testing.T, test func(*testing.T, kind)) {
	for _, k := range []kind{plain, keyed} {
		t.Run(string(k), func(t *testing.T) { test(t, k) })
	}
}

// both runs test for each kind, on an exact clock.
func both(t *testing.T, test func(*testing.T, kind)) {
	bothLive(t, func(t *testing.T, k kind) {
		synctest.Test(t, func(t *testing.T) { test(t, k) })
	})
}

// bubble runs a subtest on an exact clock.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// pass lets d go by, and everything that it causes happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func submit(t *testing.T, p anyPool, items ...int) {
	t.Helper()
	for _, i := range items {
		require.NoError(t, p.Submit(bg, i))
	}
}

// upTo returns 0 to n-1.
func upTo(n int) []int {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return items
}

// block runs f on a goroutine, checks that it blocks, and returns its result to come.
func block(t *testing.T, f func() error) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- f() }()
	synctest.Wait()
	require.Empty(t, result, "the call did not block")
	return result
}

// timeline records when items start.
type timeline struct {
	origin time.Time
	mu     sync.Mutex
	starts []start
}

type start struct {
	item int
	at   time.Duration
}

func newTimeline() *timeline { return &timeline{origin: time.Now()} }

func (l *timeline) now() time.Duration { return time.Since(l.origin) }

func (l *timeline) record(h handler) handler {
	return func(ctx context.Context, i int) error {
		l.mu.Lock()
		l.starts = append(l.starts, start{i, l.now()})
		l.mu.Unlock()
		return h(ctx, i)
	}
}

// String lists the starts as item@time. Those of one instant are sorted by item.
func (l *timeline) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var words []string
	for _, s := range slices.SortedFunc(slices.Values(l.starts), func(a, b start) int {
		return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.item, b.item))
	}) {
		words = append(words, fmt.Sprintf("%d@%v", s.item, s.at))
	}
	return strings.Join(words, " ")
}

// slowToSpread ends a millisecond before the contexts that are made from it. Every context ends
// before those, and one with many of them takes that long.
type slowToSpread struct{ context.Context }

func (slowToSpread) Value(any) any { return nil }

func (c slowToSpread) AfterFunc(f func()) (stop func() bool) {
	return context.AfterFunc(c.Context, func() { time.AfterFunc(ms, f) })
}
