package pool_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// refusal is a first try that runs for a while and then asks for a pause.
type refusal struct{ after, pause time.Duration }

func refuseOnce(items map[int]refusal) handler {
	return func(ctx context.Context, i int) error {
		r, ok := items[i]
		if !ok || sluice.Attempt(ctx) > 1 {
			return nil
		}
		time.Sleep(r.after)
		return fmt.Errorf("wrapped: %w", sluice.RetryAfter(r.pause, errBoom))
	}
}

func TestRetryAfter(t *testing.T) {
	const s = time.Second
	for name, tc := range map[string]struct {
		cfg     pool.Config
		refused map[int]refusal
		want    string
	}{
		"pauses everything": {
			pool.Config{Workers: 4, Rate: sluice.PerSecond(1)}, map[int]refusal{1: {100 * ms, 7 * s}},
			"0@0s 1@1s 1@8.1s 2@9.1s 3@10.1s",
		},
		"unpaced": {
			pool.Config{Workers: 1}, map[int]refusal{1: {0, 7 * s}},
			"0@0s 1@0s 1@7s 2@7s 3@7s",
		},
		"needs a token": {
			pool.Config{Workers: 4, Rate: sluice.PerSecond(5)}, map[int]refusal{0: {}, 1: {0, -s}},
			"0@0s 0@200ms 1@400ms 1@600ms 2@800ms 3@1s",
		},
		"keeps the order accepted and the longest pause": {
			pool.Config{Workers: 3, Rate: sluice.PerSecond(1)}, map[int]refusal{0: {4 * s, s}, 1: {4 * s, s}, 2: {s / 2, 7 * s}},
			"0@0s 1@1s 2@2s 0@9.5s 1@10.5s 2@11.5s 3@12.5s",
		},
		"as long as MaxPause": {
			pool.Config{Workers: 1}, map[int]refusal{3: {0, time.Hour}},
			"0@0s 1@0s 2@0s 3@0s 3@1h0m0s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				log := newTimeline()
				p := k.open(t, tc.cfg, log.record(refuseOnce(tc.refused)))
				submit(t, p, upTo(4)...)
				require.NoError(t, p.Drain(bg))
				assert.Equal(t, tc.want, log.String())
				stats := p.Stats()
				stats.Waited = 0
				assert.Equal(t, sluice.Stats{Admitted: 4, Completed: 4, Retried: uint64(len(tc.refused))}, stats)
			})
		})
	}
}

func TestRetryGivesUp(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg   pool.Config
		pause time.Duration
		tries []int
		why   string
	}{
		"default Attempts": {pool.Config{Workers: 1}, time.Second, []int{1, 2, 3, 4, 5}, "5 attempts"},
		"one attempt":      {pool.Config{Workers: 1, Attempts: 1}, time.Second, []int{1}, "1 attempt"},
		"default MaxPause": {pool.Config{Workers: 1}, time.Hour + 1, []int{1}, "MaxPause"},
		"MaxPause":         {pool.Config{Workers: 1, MaxPause: time.Second}, 2 * time.Second, []int{1}, "MaxPause"},
		"huge pause":       {pool.Config{Workers: 1}, math.MaxInt64, []int{1}, "MaxPause"},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				var tries []int
				p := k.open(t, tc.cfg, func(ctx context.Context, _ int) error {
					time.Sleep(ms)
					tries = append(tries, sluice.Attempt(ctx))
					return sluice.RetryAfter(tc.pause, errBoom)
				})
				submit(t, p, 0, 1)
				err := p.Drain(bg)
				require.ErrorIs(t, err, errBoom)
				require.ErrorContains(t, err, tc.why)
				assert.Equal(t, tc.tries, tries)
				assert.Equal(t, []int{0, 1}, p.Close())
			})
		})
	}
}

func TestEndlessPauseDoesNotOverflow(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		p := k.open(t, pool.Config{Workers: 1, MaxPause: math.MaxInt64}, log.record(refuseOnce(map[int]refusal{0: {ms, math.MaxInt64}})))
		submit(t, p, 0, 1)
		pass(1000 * time.Hour)
		assert.Equal(t, "0@0s", log.String())
		assert.Equal(t, []int{0, 1}, p.Close())
	})
}

func TestHandlerSkipsAnItemByItsAttempt(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		p := k.open(t, pool.Config{Workers: 1, Attempts: 2}, log.record(func(ctx context.Context, _ int) error {
			if sluice.Attempt(ctx) == 2 {
				return nil
			}
			return sluice.RetryAfter(time.Second, nil)
		}))
		submit(t, p, 0, 1)
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "0@0s 0@1s 1@1s 1@2s", log.String())
	})
}

func TestNestedPoolKeepsItsRetriesToItself(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		var inner []int
		p := k.open(t, pool.Config{Workers: 1}, func(ctx context.Context, _ int) error {
			if sluice.Attempt(ctx) < 3 {
				return sluice.RetryAfter(0, nil)
			}
			return pool.Each(ctx, pool.Config{Workers: 1, Attempts: 2}, count(1), func(ctx context.Context, _ int) error {
				inner = append(inner, sluice.Attempt(ctx))
				return sluice.RetryAfter(time.Second, errBoom)
			})
		})
		submit(t, p, 0)
		require.ErrorIs(t, p.Drain(bg), errBoom)
		assert.Equal(t, []int{1, 2}, inner)
	})
}

func TestFinalErrorKeepsWhatWrappedTheRequestToRetry(t *testing.T) {
	wrapper := &fs.PathError{Op: "upload", Err: sluice.Backoff(time.Second, errBoom)}
	beside := &fs.PathError{Op: "upload", Err: errBoom}
	for want, returned := range map[*fs.PathError]error{
		wrapper: wrapper,
		beside:  errors.Join(beside, sluice.RetryAfter(time.Second, nil)),
	} {
		both(t, func(t *testing.T, k kind) {
			inner := k.open(t, pool.Config{Workers: 1, Attempts: 2}, func(context.Context, int) error { return returned })
			outer := k.open(t, pool.Config{Workers: 1}, inner.Do)
			got, _ := errors.AsType[*fs.PathError](outer.Do(bg, 0))
			assert.Same(t, want, got)
			assert.Zero(t, outer.Stats().Retried)
		})
	}
}
