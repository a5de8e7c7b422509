package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

// timelines returns the tests that need an exact clock. A bubble's starts at
// midnight, so at the start of a fixed window.
func timelines() map[string]func(fixture) {
	return map[string]func(fixture){
		"OddIntervalsLoseNothing":       oddIntervalsLoseNothing,
		"WindowEdge":                    windowEdge,
		"RefusalsAreNotCounted":         refusalsAreNotCounted,
		"LiveCountsAreNotForgotten":     liveCountsAreNotForgotten,
		"LogRetriesWhenTheOldestLeaves": logRetriesWhenTheOldestLeaves,
		"BucketDrainsAtTheLastAdmitted": bucketDrainsAtTheLastAdmitted,
	}
}

func oddIntervalsLoseNothing(f fixture) {
	tick := f.subject.Tick
	for _, r := range []sluice.Rate{{N: 10, Per: 13 * time.Second}, sluice.PerSecond(3)} {
		c := sluice.Claim{Key: r.String(), Limit: sluice.Limit{Algorithm: sluice.TokenBucket, Rate: r, Burst: 1}}
		interval := ((r.Per/tick-1)/time.Duration(r.N) + 1) * tick
		for range 50 {
			assert.Equal(f, sluice.Decision{Allowed: true, ResetAfter: interval}, f.take(c))
			time.Sleep(interval - tick)
			assert.Equal(f, sluice.Decision{RetryAfter: tick, ResetAfter: tick}, f.take(c))
			time.Sleep(tick)
		}
	}
}

func windowEdge(f fixture) {
	for a, want := range map[sluice.Algorithm]int{sluice.FixedWindow: 10, sluice.SlidingWindow: 1, sluice.SlidingLog: 1} {
		c := sluice.Claim{Key: "k", Limit: Limit(a, 10, time.Minute)}
		assert.Equal(f, 1, f.admitted(c, 1), a)
		time.Sleep(59 * time.Second)
		assert.Equal(f, 9, f.admitted(c, 9), a)
		time.Sleep(2 * time.Second)
		assert.Equal(f, want, f.admitted(c, 10), a)
		time.Sleep(59 * time.Second)
	}
}

func refusalsAreNotCounted(f fixture) {
	for _, a := range Algorithms() {
		c := sluice.Claim{Key: "k", Limit: Limit(a, 10, time.Minute)}
		c.Limit.Burst = min(c.Limit.Burst, 1)
		for minute := range 5 {
			admitted := 0
			for range 100 {
				admitted += f.admitted(c, 1)
				time.Sleep(600 * time.Millisecond)
			}
			assert.Equal(f, 10, admitted, "%v, minute %d", a, minute)
		}
	}
}

func liveCountsAreNotForgotten(f fixture) {
	for _, a := range Algorithms() {
		c := sluice.Claim{Key: "k", Limit: Limit(a, 1, time.Hour)}
		assert.True(f, f.take(c).Allowed, a)
		time.Sleep(59 * time.Minute)
		assert.Equal(f, sluice.Decision{RetryAfter: time.Minute, ResetAfter: time.Minute}, f.take(c), a)
		time.Sleep(time.Minute)
	}
}

func logRetriesWhenTheOldestLeaves(f fixture) {
	c := sluice.Claim{Key: "k", Limit: Limit(sluice.SlidingLog, 10, time.Minute)}
	for range 10 {
		assert.True(f, f.take(c).Allowed)
		time.Sleep(2 * time.Second)
	}
	assert.Equal(f, sluice.Decision{RetryAfter: 40 * time.Second, ResetAfter: 58 * time.Second}, f.take(c))
	c.N = 3
	assert.Equal(f, 44*time.Second, f.take(c).RetryAfter)
}

func bucketDrainsAtTheLastAdmitted(f fixture) {
	claim := func(perSecond, n int) sluice.Claim {
		return sluice.Claim{Key: "k", N: n, Limit: sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(perSecond), Burst: 10}}
	}
	assert.Equal(f, 9*time.Second, f.take(claim(1, 9)).ResetAfter)
	assert.Equal(f, time.Second, f.take(claim(100, 2)).RetryAfter, "a refused claim's rate has no effect")
	assert.Equal(f, 100*time.Millisecond, f.take(claim(100, 1)).ResetAfter)
}
