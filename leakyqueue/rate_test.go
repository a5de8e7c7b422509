package leakyqueue_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var rates = []sluice.Rate{
	sluice.Every(24 * time.Hour), {N: 10, Per: 13 * time.Second}, sluice.PerSecond(3), sluice.PerSecond(1000),
	sluice.PerSecond(1001), sluice.PerSecond(1500), sluice.PerSecond(30_000), sluice.PerSecond(1_000_000),
}

// timing returns r's interval, rounded up, and how long items may be held to leave together.
func timing(r sluice.Rate) (interval, grain time.Duration) {
	if interval = (r.Per-1)/time.Duration(r.N) + 1; interval < ms {
		grain = ms
	}
	return interval, grain
}

// feed pushes 0 to n-1, each after a pause, and then drains the queue.
func (q queue) feed(t *testing.T, n int, pause func()) {
	for i := range n {
		pause()
		if err := q.Push(bg, i); err != nil {
			t.Error(err)
		}
	}
	assert.NoError(t, q.Drain(bg))
}

func TestFirstItemLeavesAtOnceThenOneAnInterval(t *testing.T) {
	exactly(t, sluice.PerSecond(10), 5, func(t *testing.T, q queue) {
		q.fill(t, 0, 3)
		q.expect(t, 0, 0, 100*ms, 200*ms)

		q.until(250 * ms) // running empty does not reset the interval
		q.fill(t, 3, 1)
		q.expect(t, 3, 300*ms)

		q.until(1001 * ms) // time spent empty earns no burst
		q.fill(t, 4, 5)
		q.expect(t, 4, 1001*ms, 1101*ms)

		q.until(5099 * ms) // nor does a slow consumer
		q.expect(t, 6, 5099*ms, 5199*ms, 5299*ms)
	})
}

func TestWatchingEarnsNothing(t *testing.T) {
	for name, watch := range map[string]func(queue){
		"Len":               func(q queue) { q.Len() },
		"a refused TryPush": func(q queue) { _ = q.TryPush(-1) },
	} {
		exactly(t, sluice.PerSecond(10_000), 100, func(t *testing.T, q queue) {
			q.fill(t, 0, 100)
			<-q.Out()
			<-q.Out()
			for q.age() < 100*ms { // the consumer stalls
				watch(q)
				q.until(q.age() + ms/10)
			}
			resumed := q.age()
			<-q.Out()
			<-q.Out()
			assert.Greater(t, q.age(), resumed, name)
		})
	}
}

func TestReadyConsumerGetsTheFullRate(t *testing.T) {
	for _, rate := range rates {
		for _, capacity := range []int{1, 2, 500} {
			exactly(t, rate, capacity, func(t *testing.T, q queue) {
				interval, grain := timing(rate)
				n := max(100, int(earned(rate, 5*ms)))
				go q.feed(t, n, func() {})
				for i := range n {
					if v, due := <-q.Out(), time.Duration(i)*interval+grain; v != i || q.age() > due {
						t.Errorf("%v, Capacity %d: got %d at %v, want %d by %v", rate, capacity, v, q.age(), i, due)
					}
				}
				require.NoError(t, q.Drain(bg))
			})
		}
	}
}

func TestNoSpanHoldsMoreThanItsRate(t *testing.T) {
	for seed := range uint64(120) {
		rate := rates[seed%uint64(len(rates))]
		exactly(t, rate, []int{1, 2, 40}[seed%3], func(t *testing.T, q queue) {
			interval, grain := timing(rate)
			dawdle := func(stream uint64) func() {
				rng := rand.New(rand.NewPCG(seed, stream))
				return func() {
					if rng.IntN(10) == 0 {
						time.Sleep(time.Duration(rng.Int64N(int64(4 * max(interval, grain)))))
						q.Len()
					}
				}
			}
			go q.feed(t, 200, dawdle(1))
			pause, next, lowest := dawdle(2), 0, math.Inf(1)
			for v := range q.Out() {
				// Over the worst span that ends here, the queue ran this far ahead of its rate.
				ahead := float64(next) - earned(rate, q.age())
				lowest = min(lowest, ahead)
				assert.LessOrEqual(t, ahead-lowest, earned(rate, grain)+1e-11, "seed %d, item %d", seed, v)
				assert.Equal(t, next, v)
				next++
				pause()
			}
			assert.Equal(t, 200, next)
		})
	}
}

func TestNewRateReachesQueuedItems(t *testing.T) {
	exactly(t, sluice.PerMinute(1), 9, func(t *testing.T, q queue) {
		setRate := func(r sluice.Rate) { require.NoError(t, q.SetRate(r)) }
		q.fill(t, 0, 9)
		q.expect(t, 0, 0)
		setRate(sluice.PerSecond(100))
		q.expect(t, 1, 10*ms, 20*ms)

		q.until(27 * ms)
		setRate(sluice.PerSecond(100))
		q.expect(t, 3, 30*ms)

		q.until(time.Second) // item 4 is on offer, and a pause takes it back
		setRate(sluice.PerSecond(0))
		time.AfterFunc(time.Second, func() { assert.NoError(t, q.SetRate(sluice.PerSecond(2))) })
		q.expect(t, 4, 2000*ms, 2500*ms)
	})
}

// Each of these would sleep for ever if a timer kept running.
func TestIdleQueueArmsNoTimer(t *testing.T) {
	for _, c := range []struct{ left, rate int }{{0, 1000}, {0, 100_000}, {2, 1000}, {2, 100_000}, {2, 0}} {
		exactly(t, sluice.PerSecond(100_000), 5, func(t *testing.T, q queue) {
			q.fill(t, 0, 2+c.left)
			q.expect(t, 0, 0, ms)
			require.NoError(t, q.SetRate(sluice.PerSecond(c.rate)))
			time.Sleep(100 * 365 * 24 * time.Hour)
			assert.Equal(t, c.left, q.Len())
		})
	}
}
