// Package quotatest holds the tests that Quotas and KeyLimiters must pass on every Store
// with the optional interface, a Store at a distance, and an upstream to call.
package quotatest

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/quota"
)

// Subject is a kind of Store to test.
type Subject struct {
	// New returns a function that opens one process's view of the same, empty counts.
	New func(t *testing.T) (open func() sluice.Store)
	// RealClock is for a server whose clock cannot be faked. Otherwise each test runs in a
	// synctest bubble. The tests assert only what a slow machine cannot break.
	RealClock bool
}

// Run runs each test with three processes on one key.
func Run(t *testing.T, s Subject) {
	for name, test := range map[string]func(*fleet){
		"ProcessesShareEveryLimit":               processesShareEveryLimit,
		"AllLimitsAreChargedOrNone":              allLimitsAreChargedOrNone,
		"ARefundReachesAWaiterElsewhere":         aRefundReachesAWaiterElsewhere,
		"ADebtHoldsUpEveryProcess":               aDebtHoldsUpEveryProcess,
		"ARefusalPausesEveryProcess":             aRefusalPausesEveryProcess,
		"SmallCallsDoNotOvertakeALargeOne":       smallCallsDoNotOvertakeALargeOne,
		"NewLimitsReachAWaiter":                  newLimitsReachAWaiter,
		"CancelledWaitersLeaveTheQuotaUntouched": cancelledWaitersLeaveTheQuotaUntouched,
		"ALargeClaimIsNotStarved":                aLargeClaimIsNotStarved,
	} {
		run := func(t *testing.T) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			test(&fleet{T: t, ctx: ctx, open: s.New(t)})
		}
		if s.RealClock {
			t.Run(name, func(t *testing.T) { t.Parallel(); run(t) })
		} else {
			t.Run(name, func(t *testing.T) { synctest.Test(t, run) })
		}
	}
}

type fleet struct {
	*testing.T
	ctx  context.Context // ends a test that hangs
	open func() sluice.Store
}

func (f *fleet) quotas(limits string) (a, b, c *quota.Quota) {
	open := func() *quota.Quota {
		return New(f.T, quota.Config{Limits: quota.MustParse(limits), Store: f.open(), Key: "api", Attempts: 1})
	}
	return open(), open(), open()
}

// New returns a Quota that is closed with the test.
func New(t *testing.T, c quota.Config) *quota.Quota {
	t.Helper()
	q, err := quota.New(c)
	require.NoError(t, err)
	t.Cleanup(q.Close)
	return q
}

// Tokens returns the cost of a call of n tokens.
func Tokens(n int) quota.Cost { return quota.Cost{"tokens": n} }

// Nothing is a call that succeeds at once.
func Nothing(context.Context) error { return nil }

func (f *fleet) passes(q *quota.Quota, tokens int) {
	f.Helper()
	assert.NoError(f, q.Do(f.ctx, Tokens(tokens), Nothing))
}

func (f *fleet) blocks(q *quota.Quota, tokens int) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, 100*time.Millisecond)
	defer cancel()
	assert.ErrorIs(f, q.Do(ctx, Tokens(tokens), Nothing), context.DeadlineExceeded)
}

// lineUp starts a call that has to wait, and returns once it has its place in the Store.
// The function that it returns waits for the call to pass.
func (f *fleet) lineUp(q *quota.Quota, tokens int) (join func()) {
	var wg sync.WaitGroup
	wg.Go(func() { f.passes(q, tokens) })
	for f.ctx.Err() == nil {
		// Once the Store has answered, a caller behind it is told which limit holds them up.
		time.Sleep(10 * time.Millisecond)
		if q.Stats().Waiting == 0 {
			continue
		}
		ctx, cancel := context.WithTimeout(f.ctx, time.Millisecond)
		err := q.Do(ctx, Tokens(tokens), Nothing)
		if cancel(); err != nil && strings.Contains(err.Error(), "the limit of") {
			break
		}
	}
	return wg.Wait
}

func processesShareEveryLimit(f *fleet) {
	for _, limits := range []string{"6/100ms, 1000 tokens/s", "1000/s, 600 tokens/s burst 60"} {
		a, b, c := f.quotas(limits)
		var wg sync.WaitGroup
		var started atomic.Int64
		begin := time.Now()
		for i := range 30 {
			wg.Go(func() {
				assert.NoError(f, []*quota.Quota{a, b, c}[i%3].Do(f.ctx, Tokens(10), func(context.Context) error {
					n := started.Add(1)
					assert.LessOrEqual(f, float64(n), 6+60*time.Since(begin).Seconds(), limits)
					return nil
				}))
			})
		}
		wg.Wait()
	}
}

func allLimitsAreChargedOrNone(f *fleet) {
	a, b, c := f.quotas("3/day, 100 tokens/day")
	f.passes(a, 60)
	f.blocks(b, 60)
	f.passes(c, 20)
	f.passes(b, 20)
	f.blocks(a, 0)
}

func aRefundReachesAWaiterElsewhere(f *fleet) {
	a, b, c := f.quotas("100 tokens/day")
	require.NoError(f, a.Do(f.ctx, Tokens(100), func(ctx context.Context) error {
		defer f.lineUp(b, 70)()
		return quota.Settle(ctx, Tokens(10))
	}))
	f.blocks(c, 21)
	f.passes(c, 20)
}

func aDebtHoldsUpEveryProcess(f *fleet) {
	a, b, _ := f.quotas("100 tokens/day burst 100")
	require.NoError(f, a.Do(f.ctx, Tokens(10), func(ctx context.Context) error { return quota.Settle(ctx, Tokens(95)) }))
	a.Close()
	f.blocks(b, 6)
	f.passes(b, 5)
}

func aRefusalPausesEveryProcess(f *fleet) {
	a, b, c := f.quotas("1000/s")
	cause := errors.New("429")
	require.ErrorIs(f, a.Do(f.ctx, nil, func(context.Context) error { return sluice.RetryAfter(time.Hour, cause) }), cause)
	a.Close()
	for _, q := range []*quota.Quota{b, c} {
		err := q.Wait(f.ctx)
		require.ErrorIs(f, err, context.DeadlineExceeded)
		require.ErrorContains(f, err, "paused")
	}
	assert.NoError(f, f.ctx.Err(), "they were told at once")
}

func smallCallsDoNotOvertakeALargeOne(f *fleet) {
	a, b, c := f.quotas("100 tokens/day")
	require.NoError(f, a.Do(f.ctx, Tokens(50), func(ctx context.Context) error {
		defer f.lineUp(b, 80)()
		f.blocks(c, 30)
		return quota.Settle(ctx, Tokens(0))
	}))
}

func newLimitsReachAWaiter(f *fleet) {
	a, b, _ := f.quotas("100 tokens/day")
	f.passes(a, 100)
	defer f.lineUp(b, 50)()
	require.NoError(f, b.SetLimits(quota.MustParse("150 tokens/day")))
}

func cancelledWaitersLeaveTheQuotaUntouched(f *fleet) {
	a, b, c := f.quotas("1000 tokens/day")
	var wg sync.WaitGroup
	var used atomic.Int64
	for i := range 200 {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(f.ctx, time.Duration(i%40*i%40)*20*time.Microsecond)
			defer cancel()
			if []*quota.Quota{a, b}[i%2].Do(ctx, Tokens(1+i%3), Nothing) == nil {
				used.Add(int64(1 + i%3))
			}
		})
	}
	wg.Wait()
	a.Close()
	b.Close()
	f.passes(c, 1000-int(used.Load()))
	f.blocks(c, 1)
}

func aLargeClaimIsNotStarved(f *fleet) {
	limit := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(5000), Burst: 2000}
	small, err := sluice.ForKey(f.open(), "api", limit)
	require.NoError(f, err)
	large, err := sluice.ForKey(f.open(), "api", limit)
	require.NoError(f, err)

	ctx, stop := context.WithCancel(f.ctx)
	var wg sync.WaitGroup
	require.NoError(f, small.WaitN(ctx, 2000))
	wg.Go(func() {
		for small.WaitN(ctx, 100) == nil {
			continue
		}
	})
	err = large.WaitN(f.ctx, 2000)
	stop()
	wg.Wait()
	require.NoError(f, err)
	time.Sleep(100 * time.Millisecond) // a KeyLimiter has no Close to wait for its last request
}
