package sluice_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/parts"
)

// life is one part's life on an exact clock.
type life struct {
	*parts.Part
	parts.Ledger
	t       *testing.T
	ctx     context.Context
	cancel  context.CancelFunc
	running atomic.Int32
	fail    atomic.Pointer[func() error]
	callers sync.WaitGroup

	mu     sync.Mutex
	strays []string
}

// setup has handlers that are slow to return even when cancelled, so an ending
// that does not wait for them is seen.
func (l *life) setup() parts.Setup {
	return parts.Setup{
		Rate: sluice.PerSecond(1), Burst: 1, Workers: 2, Queue: 2, Took: l.Settle, Drop: l.Settle,
		Handle: func(ctx context.Context, id int) error {
			l.running.Add(1)
			defer l.running.Add(-1)
			select {
			case <-ctx.Done():
				time.Sleep(time.Second)
				return ctx.Err()
			case <-time.After(1700 * time.Millisecond):
			}
			if fail := l.fail.Load(); fail != nil {
				return (*fail)()
			}
			l.Settle(id)
			return nil
		},
	}
}

// joined looks, without waiting, for handlers and for goroutines of the library.
// goleak retries, so it would also pass for a Close that only signals.
func (l *life) joined() {
	assert.Zero(l.t, l.running.Load(), "handlers still running")
	buf := make([]byte, 1<<16)
	for g := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		ofTheTest := strings.Contains(g, "sluice_test.") || strings.Contains(g, "testkit/parts.")
		if strings.Contains(g, "sluice/sluice") && !ofTheTest {
			l.mu.Lock()
			l.strays = append(l.strays, g)
			l.mu.Unlock()
		}
	}
}

// live runs a life and fails if it had strays, or leaves a goroutine in its bubble.
//
// On one processor, a goroutine that says it is done goes on to exit before its
// joiner runs, unless it is preempted in between. So only strays that show up
// time after time count.
func live(t *testing.T, name string, f func(*life)) {
	t.Run(name, func(t *testing.T) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		var strays []string
		for range 3 {
			synctest.Test(t, func(t *testing.T) {
				l := &life{t: t}
				l.ctx, l.cancel = context.WithCancel(context.Background())
				f(l)
				strays = l.strays
			})
			if strays == nil {
				return
			}
		}
		t.Errorf("not joined:\n%s", strings.Join(strays, "\n\n"))
	})
}

func (l *life) start(id int) {
	call := l.Call
	if l.Do != nil && id%3 == 2 {
		call = l.Do
	}
	l.callers.Go(func() { _ = l.Offer(l.ctx, call, id) }) // the ledger has the outcome
	synctest.Wait()
}

func (l *life) closeNow() {
	if l.OwnsNone {
		l.cancel()
	}
	l.ClosePart(l.Part)
	l.joined()
}

func (l *life) drainNow() error {
	err := l.Drain(context.Background())
	l.joined()
	return err
}

func (l *life) drainCleanly() {
	if assert.NoError(l.t, l.drainNow()) {
		assert.Empty(l.t, l.Close(), "Drain left work undone")
	}
}

// endings returns the ways in which a part like p can end.
func endings(p *parts.Part) map[string]func(*life) {
	hasHandler := p.SetWorkers != nil
	all := map[string]func(*life){
		"Close":             (*life).closeNow,
		"concurrent Closes": func(l *life) { parts.Together(l.closeNow, l.closeNow, l.closeNow) },
		"cancelled context": func(l *life) {
			if l.cancel(); hasHandler {
				require.ErrorIs(l.t, l.drainNow(), context.Canceled)
			}
			l.callers.Wait()
			l.closeNow()
		},
	}
	if p.Drain == nil {
		return all
	}
	all["Drain twice"] = func(l *life) { l.drainCleanly(); l.drainCleanly() }
	all["concurrent Drains"] = func(l *life) { parts.Together(l.drainCleanly, l.drainCleanly) }
	all["Close during Drain"] = func(l *life) {
		parts.Together(func() {
			if err := l.drainNow(); err != nil {
				assert.ErrorIs(l.t, err, sluice.ErrClosed)
			}
		}, func() { synctest.Wait(); l.closeNow() })
	}
	all["Drain gives up"] = func(l *life) {
		ctx, cancel := context.WithTimeout(l.ctx, time.Millisecond)
		defer cancel()
		if err := l.Drain(ctx); err != nil {
			require.ErrorIs(l.t, err, context.DeadlineExceeded)
		}
		l.closeNow()
	}
	if p.Shutdown != nil {
		shutdown := func(l *life) {
			require.NoError(l.t, l.Shutdown(context.Background()))
			l.joined()
		}
		all["Shutdown twice"] = func(l *life) { shutdown(l); shutdown(l) }
		all["Shutdown during Drain"] = func(l *life) { parts.Together(func() { _ = l.drainNow() }, func() { synctest.Wait(); shutdown(l) }) }
		all["Shutdown gives up"] = func(l *life) {
			ctx, cancel := context.WithTimeout(l.ctx, time.Millisecond)
			defer cancel()
			if err := l.Shutdown(ctx); err != nil {
				require.ErrorIs(l.t, err, context.DeadlineExceeded)
			}
			l.closeNow()
		}
	}
	for name, fail := range parts.Failures() {
		if hasHandler {
			all[name] = func(l *life) {
				l.fail.Store(&fail)
				l.start(100)
				err := l.drainNow()
				assert.True(l.t, parts.IsFailure(err), "got %v", err)
			}
		}
	}
	return all
}

func TestEveryEndingLeavesNothingRunning(t *testing.T) {
	for kind, open := range parts.Kinds() {
		sample := open(context.Background(), new(life).setup())
		sample.Close()
		sample.Consumer.Wait()
		for ending, end := range endings(sample) {
			for state, callers := range map[string]int{"idle": 0, "busy": 2, "blocked callers": 12} {
				live(t, kind+"/"+state+"/"+ending, func(l *life) {
					l.Part = open(l.ctx, l.setup())
					for id := range callers {
						l.start(id)
					}
					time.Sleep(1100 * time.Millisecond)
					end(l)

					ended := time.Now()
					l.callers.Wait()
					l.Consumer.Wait()
					assert.Zero(l.t, time.Since(ended), "callers were left waiting")
					l.closeNow()
					assert.Nil(l.t, l.Close())
					assert.Empty(l.t, l.Open, "items lost (1), or seen twice (-1)")
				})
			}
		}
	}
}

// Surplus workers must leave, and not each call up another in their place.
func TestLoweringWorkersLeavesSomeToWork(t *testing.T) {
	defer parts.Watchdog(t.Name())()
	for _, kind := range []string{"Pool", "UnpacedPool", "Keyed", "Dispatcher"} {
		live(t, kind, func(l *life) {
			s := l.setup()
			s.Burst, s.Workers, s.Queue = 8, 8, 8
			l.Part = parts.Kinds()[kind](l.ctx, s)
			for id := range s.Workers {
				l.start(id)
			}
			time.Sleep(time.Minute)
			require.NoError(l.t, l.SetWorkers(1))
			require.NoError(l.t, l.Offer(l.ctx, l.Call, 100))
			l.drainCleanly()
			assert.Empty(l.t, l.Open)
		})
	}
}

func TestMapAndEachLeaveNothingRunning(t *testing.T) {
	for kind, run := range parts.Streams() {
		for state, n := range map[string]int{"busy": 2, "blocked source": 20} {
			scenario := func(ending string, arrange func(*life), more bool, expected func(error) bool) {
				live(t, kind+"/"+state+"/"+ending, func(l *life) {
					arrange(l)
					err := run(l.ctx, l.setup(), slices.Values(make([]int, n)), func(int) bool { return more })
					l.joined()
					assert.True(l.t, expected(err), "got %v", err)
				})
			}
			isNil := func(err error) bool { return err == nil }
			scenario("to the end", func(*life) {}, true, isNil)
			if kind == "Map" {
				scenario("loop left early", func(*life) {}, false, isNil)
			}
			scenario("cancelled context", func(l *life) { time.AfterFunc(1100*time.Millisecond, l.cancel) }, true,
				func(err error) bool { return errors.Is(err, context.Canceled) })
			for name, fail := range parts.Failures() {
				scenario(name, func(l *life) { l.fail.Store(&fail) }, true, parts.IsFailure)
			}
		}
		live(t, kind+"/empty source", func(l *life) {
			err := run(l.ctx, l.setup(), slices.Values([]int{}), nil)
			l.joined()
			require.NoError(l.t, err)
		})
	}
}
