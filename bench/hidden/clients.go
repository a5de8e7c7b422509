package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/internal/testkit/upstream"
	"github.com/sluice/sluice/pool"
)

// An errand is endless work for an upstream whose limit is hidden.
type errand struct {
	ceiling, workers int
	call             func() upstream.Reply
}

// A client runs an errand until ctx ends, and tries each item until it is accepted.
type client func(ctx context.Context, e errand)

var errThrottled = errors.New("throttled")

func sluiceClient(ctx context.Context, e errand) {
	config := pool.Config{Workers: e.workers, Rate: sluice.PerSecond(e.ceiling), Adaptive: true}
	config.OnError = func(*sluice.ItemError) error { return nil } // random refusals use up an item's Attempts now and then
	p := kit.Must(pool.New(ctx, config, func(context.Context, int) error {
		if reply := e.call(); reply.Refused {
			return sluice.RetryAfter(reply.RetryAfter, errThrottled)
		}
		return nil
	}))
	defer p.Close()
	kit.Repeat(ctx, func() error { return p.Submit(ctx, 0) })
}

// A gate admits one try, and returns what hears of its outcome; or nil, to turn it down.
type gate func(ctx context.Context) (report func(refused bool))

// through runs the errand's workers behind a gate and the ceiling. A worker obeys the
// Retry-After that it is given, and otherwise, if backoff is set, waits 100 ms, doubled
// with each try up to 20 s, with full jitter.
func (e errand) through(ctx context.Context, admit gate, backoff bool) {
	ceiling := rate.NewLimiter(rate.Limit(e.ceiling), 1)
	try := func() upstream.Reply {
		report := admit(ctx)
		if report == nil {
			return upstream.Reply{Refused: true}
		}
		reply := upstream.Reply{Refused: true}
		if sleep(ctx, ceiling.Reserve().Delay()); ctx.Err() == nil {
			reply = e.call()
		}
		report(reply.Refused)
		return reply
	}
	kit.Together(e.workers, func(int) {
		for ctx.Err() == nil {
			for most := 100 * time.Millisecond; ctx.Err() == nil; most = min(2*most, 20*time.Second) {
				reply := try()
				if !reply.Refused {
					break
				}
				if reply.RetryAfter == 0 && backoff {
					reply.RetryAfter = rand.N(most)
				}
				sleep(ctx, reply.RetryAfter)
			}
		}
	})
}

func sleep(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}

// oneAtATime lets one worker wait at g, so that a new rate reaches the next call.
func oneAtATime(g gate) gate {
	turn := make(chan struct{}, 1)
	return func(ctx context.Context) func(bool) {
		turn <- struct{}{}
		defer func() { <-turn }()
		return g(ctx)
	}
}

// aimdClient starts at the ceiling, halves the rate once for each round of refusals, and
// adds 5% of the rate after that cut each second.
func aimdClient(ctx context.Context, e errand) {
	var mu sync.Mutex
	var cutAt time.Time
	var step rate.Limit
	limit := rate.NewLimiter(rate.Limit(e.ceiling), 1)
	e.through(ctx, oneAtATime(func(ctx context.Context) func(bool) {
		sleep(ctx, limit.Reserve().Delay())
		sent := time.Now()
		return func(refused bool) {
			mu.Lock()
			defer mu.Unlock()
			switch now := limit.Limit(); {
			case !refused:
				limit.SetLimit(min(now+step/now, rate.Limit(e.ceiling)))
			case sent.After(cutAt):
				now = max(now/2, 0.5)
				cutAt, step = time.Now(), now/20
				limit.SetLimit(now)
			}
		}
	}), false)
}

func awsClient(ctx context.Context, e errand) {
	mode := awsretry.NewAdaptiveMode(func(o *awsretry.AdaptiveModeOptions) {
		o.Throttles = append(o.Throttles, awsretry.IsErrorThrottleFunc(func(err error) aws.Ternary {
			return aws.BoolTernary(err != nil)
		}))
	})
	e.through(ctx, oneAtATime(func(ctx context.Context) func(bool) {
		release, err := mode.GetAttemptToken(ticking{ctx})
		if err != nil {
			return nil
		}
		return func(refused bool) {
			var outcome error
			if refused {
				outcome = errThrottled
			}
			kit.Check(release(outcome))
		}
	}), false)
}

// ticking makes each wait on it take a microsecond at least. The AWS SDK rounds its waits
// down, and on an exact clock would ask again for ever with no time passing.
type ticking struct{ context.Context }

func (c ticking) Done() <-chan struct{} {
	time.Sleep(time.Microsecond)
	return c.Context.Done()
}

// failsafeClient uses both adaptive policies: the throttler for refusals, and the limiter
// for latency.
func failsafeClient(ctx context.Context, e errand) {
	throttler := adaptivethrottler.NewWithDefaults[struct{}]()
	limiter := adaptivelimiter.NewBuilder[struct{}]().WithLimits(1, uint(e.workers), uint(min(20, e.workers))).Build()
	e.through(ctx, func(ctx context.Context) func(bool) {
		if !throttler.TryAcquirePermit() {
			return nil
		}
		permit, err := limiter.AcquirePermit(ctx)
		if err != nil {
			return nil
		}
		return func(refused bool) {
			if refused {
				throttler.RecordFailure()
				permit.Drop()
			} else {
				throttler.RecordSuccess()
				permit.Record()
			}
		}
	}, true)
}
