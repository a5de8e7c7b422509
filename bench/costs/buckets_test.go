package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	juju "github.com/juju/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/tokenchan"
)

// plenty is more than any run takes.
const plenty = 1 << 30

func newTokenchan(burst int) *tokenchan.Bucket {
	return kit.Must(tokenchan.New(tokenchan.Config{Rate: sluice.PerSecond(1), Burst: burst}))
}

// BenchmarkTokenchanRefusal is Allow on an empty bucket.
func BenchmarkTokenchanRefusal(b *testing.B) {
	for _, goroutines := range []int{1, 8} {
		run := func(by string, allow func() bool) {
			b.Run(fmt.Sprintf("goroutines=%d/by=%s", goroutines, by), func(b *testing.B) {
				spread(goroutines, b.N, func(_, _ int) { allow() })
			})
		}
		ours, jujus := newTokenchan(1), juju.NewBucket(time.Second, 1)
		run("sluice", ours.Allow)
		run("xtime", rate.NewLimiter(1, 1).Allow)
		run("juju", func() bool { return jujus.TakeAvailable(1) == 1 })
		ours.Close()
	}
}

// BenchmarkTokenchanWait is a WaitN that is granted at once. After a call of C, a tokenchan moves
// every token through its channel, where the peers subtract a number.
func BenchmarkTokenchanWait(b *testing.B) {
	const calls = 1 << 16 // on each bucket, since a tokenchan's Burst is bounded
	ctx := b.Context()
	for _, c := range []struct {
		name string
		n    int
		useC bool
	}{{"n=1", 1, false}, {"n=10/after=C", 10, true}} {
		b.Run(c.name+"/by=sluice", func(b *testing.B) {
			for left := b.N; left > 0; left -= calls {
				bucket := newTokenchan(min(left, calls) * c.n)
				if c.useC {
					bucket.C()
				}
				for range min(left, calls) {
					kit.Check(bucket.WaitN(ctx, c.n))
				}
				bucket.Close()
			}
		})
		b.Run(c.name+"/by=xtime", func(b *testing.B) {
			limiter := rate.NewLimiter(1, plenty)
			for b.Loop() {
				kit.Check(limiter.WaitN(ctx, c.n))
			}
		})
		b.Run(c.name+"/by=juju", func(b *testing.B) {
			bucket := juju.NewBucket(time.Second, plenty)
			for b.Loop() {
				bucket.Wait(int64(c.n))
			}
		})
	}
}

// BenchmarkMeterAllow is granted every time. A Meter takes no lock, unless its bucket needs weeks to fill.
func BenchmarkMeterAllow(b *testing.B) {
	for _, c := range []struct {
		fills     string
		perSecond int
	}{{"minutes", 10_000_000}, {"years", 1}} {
		run := func(by string, allow func() bool) {
			b.Run("fills="+c.fills+"/by="+by, func(b *testing.B) {
				for b.Loop() {
					if !allow() {
						b.Fatal("refused")
					}
				}
			})
		}
		limit := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(c.perSecond), Burst: plenty}
		run("sluice", kit.Must(meter.New(limit)).Allow)
		run("xtime", rate.NewLimiter(rate.Limit(c.perSecond), plenty).Allow)
	}
}

// looseBucket admits every call, and refills so slowly that no Store forgets a key.
func looseBucket() sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerHour(100), Burst: plenty}
}

// BenchmarkQuotaDo is a call that is granted at once under three limits.
func BenchmarkQuotaDo(b *testing.B) {
	ctx := b.Context()
	b.Run("by=sluice", func(b *testing.B) {
		q := kit.Must(quota.New(quota.Config{Limits: quota.Limits{
			quota.Calls: {looseBucket()}, "input": {looseBucket()}, "output": {looseBucket()},
		}}))
		defer q.Close()
		cost := quota.Cost{"input": 2, "output": 2}
		for b.Loop() {
			kit.Check(q.Do(ctx, cost, func(context.Context) error { return nil }))
		}
	})
	b.Run("by=xtime", func(b *testing.B) {
		calls, input, output := rate.NewLimiter(1, plenty), rate.NewLimiter(1, plenty), rate.NewLimiter(1, plenty)
		for b.Loop() {
			kit.Check(calls.Wait(ctx))
			kit.Check(input.WaitN(ctx, 2))
			kit.Check(output.WaitN(ctx, 2))
		}
	})
}
