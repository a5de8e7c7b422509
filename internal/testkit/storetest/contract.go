package storetest

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// contract returns the tests that hold for every algorithm, on any clock.
func contract() map[string]func(fixture) {
	return map[string]func(fixture){
		"CostsAddUp":                 costsAddUp,
		"FirstUseAdmitsExactly":      firstUseAdmitsExactly,
		"LimitsShareACount":          limitsShareACount,
		"RateOfZeroRefuses":          rateOfZeroRefuses,
		"FailedCallsCostNothing":     failedCallsCostNothing,
		"KeysAreOpaque":              keysAreOpaque,
		"TakeAllIsAllOrNothing":      takeAllIsAllOrNothing,
		"TakeAllAddsUpOneCount":      takeAllAddsUpOneCount,
		"WaitingRetryAfterIsEnough":  waitingRetryAfterIsEnough,
		"MatchesTheModel":            func(f fixture) { f.matchModel(2, f.algorithm) },
		"TakeAllOfNothingIsHarmless": func(f fixture) { assert.Empty(f, f.takeAll()) },
	}
}

func costsAddUp(f fixture) {
	f.expect(f.take(f.claim("k", 10, 0)), true, 9)
	d := f.take(f.claim("k", 10, 6))
	f.expect(d, true, 3)
	assert.Zero(f, d.RetryAfter)
	assert.Positive(f, d.ResetAfter)

	d = f.take(f.claim("k", 10, 4))
	f.expect(d, false, 3)
	assert.Positive(f, d.RetryAfter)
	assert.GreaterOrEqual(f, d.ResetAfter, d.RetryAfter)
	f.expect(f.take(f.claim("k", 10, 3)), true, 0)
}

func firstUseAdmitsExactly(f fixture) {
	var admitted atomic.Int32
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			if d, err := f.store.Take(context.Background(), f.claim("new", 25, 1)); assert.NoError(f, err) && d.Allowed {
				admitted.Add(1)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(f, 25, admitted.Load())
}

func limitsShareACount(f fixture) {
	urgent, background := f.claim("k", 10, 1), f.claim("k", 6, 1)
	assert.Equal(f, 2, f.admitted(urgent, 2))
	assert.Equal(f, 4, f.admitted(background, 10))
	assert.Equal(f, 4, f.admitted(urgent, 10))
	f.expect(f.take(background), false, 0)
}

func rateOfZeroRefuses(f fixture) {
	f.expect(f.take(f.claim("k", 5, 1)), true, 4)
	for _, n := range []int{1, 100} {
		assert.Equal(f, sluice.Decision{RetryAfter: long, ResetAfter: long}, f.take(f.claim("k", 0, n)))
	}
	f.expect(f.takeAll(f.claim("k", 5, 1), f.claim("paused", 0, 1))[0], false, 4)
	f.expect(f.take(f.claim("k", 5, 1)), true, 3)
}

func failedCallsCostNothing(f fixture) {
	live, good := context.Background(), f.claim("k", 5, 1)
	dead, cancel := context.WithCancel(live)
	cancel()
	noPeriod, negativeRate := good, good
	noPeriod.Limit.Rate.Per, negativeRate.Limit.Rate.N = 0, -1
	for _, tc := range []struct {
		ctx   context.Context
		claim sluice.Claim
		want  error
	}{
		{dead, good, context.Canceled},
		{live, f.claim("k", 5, 6), sluice.ErrTooLarge},
		{live, f.claim("k", 5, -1), sluice.ErrInvalid},
		{live, sluice.Claim{Key: "k"}, sluice.ErrInvalid},
		{live, noPeriod, sluice.ErrInvalid},
		{live, negativeRate, sluice.ErrInvalid},
	} {
		d, err := f.store.Take(tc.ctx, tc.claim)
		require.ErrorIs(f, err, tc.want)
		assert.False(f, d.Allowed)
		_, err = f.store.TakeAll(tc.ctx, []sluice.Claim{good, tc.claim})
		require.ErrorIs(f, err, tc.want)
	}
	f.expect(f.take(good), true, 4)
}

func keysAreOpaque(f fixture) {
	big := strings.Repeat("x", 1<<16)
	keys := []string{"", " ", "a", "A", "a ", "a\x00", "a:b", "{a}", "}", "{}", "\xff", "\xfe", "é", "'\"\r\n", big + "1", big + "2"}
	for _, allowed := range []bool{true, false} {
		for _, key := range keys {
			assert.Equal(f, allowed, f.take(f.claim(key, 1, 1)).Allowed, "key %.20q", key)
		}
	}
}

func takeAllIsAllOrNothing(f fixture) {
	global := f.claim("global", 10, 1)
	for i := range 8 {
		ds := f.takeAll(global, f.claim("a", 5, 1))
		f.expect(ds[0], i < 5, max(9-i, 5))
		f.expect(ds[1], i < 5, max(4-i, 0))
		assert.Zero(f, ds[0].RetryAfter, "the claim that fits")
		assert.Equal(f, i >= 5, ds[1].RetryAfter > 0)
	}
	for i := range 5 {
		f.expect(f.takeAll(f.claim("b", 5, 1), global)[1], true, 4-i)
	}
	assert.Equal(f, sluice.Decision{Remaining: 5}, f.takeAll(f.claim("c", 5, 1), global)[0])
}

func takeAllAddsUpOneCount(f fixture) {
	ds := f.takeAll(f.claim("k", 10, 2), f.claim("k", 8, 3))
	f.expect(ds[0], true, 5)
	f.expect(ds[1], true, 3)
	f.expect(f.takeAll(f.claim("k", 10, 3), f.claim("k", 10, 3))[0], false, 5)
	_, err := f.store.TakeAll(context.Background(), []sluice.Claim{f.claim("new", 10, 6), f.claim("new", 10, 6)})
	require.ErrorIs(f, err, sluice.ErrTooLarge)
	f.expect(f.take(f.claim("k", 10, 5)), true, 0)
}

func waitingRetryAfterIsEnough(f fixture) {
	c := sluice.Claim{Key: "k", Limit: Limit(f.algorithm, 3, 70*time.Millisecond), N: 2}
	for range 4 {
		if d := f.take(c); !d.Allowed {
			time.Sleep(d.RetryAfter)
			assert.True(f, f.take(c).Allowed, "after %v", d.RetryAfter)
		}
	}
}

func countsBelongToKeyAlgorithmAndPeriod(f fixture) {
	for _, a := range Algorithms() {
		assert.Equal(f, 1, f.admitted(sluice.Claim{Key: "k", Limit: Limit(a, 1, long)}, 2), a)
		otherPeriod := f.take(sluice.Claim{Key: "k", Limit: Limit(a, 1, 2*long)})
		assert.Equal(f, a != sluice.TokenBucket, otherPeriod.Allowed, a)
	}
}
