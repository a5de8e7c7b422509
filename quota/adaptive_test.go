package quota_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/upstream"
	"github.com/sluice/sluice/quota"
)

var errHiddenLimit = errors.New("too many requests")

// keepCalling has so many callers loop on Do for d, and returns how many calls failed.
func keepCalling(q *quota.Quota, callers int, d time.Duration, call func(item int64) error) int64 {
	var items, failed atomic.Int64
	var wg sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	for range callers {
		wg.Go(func() {
			for ctx.Err() == nil {
				item := items.Add(1)
				if q.Do(ctx, nil, func(context.Context) error { return call(item) }) != nil && ctx.Err() == nil {
					failed.Add(1)
				}
			}
		})
	}
	time.Sleep(d)
	cancel()
	wg.Wait()
	return failed.Load()
}

func TestAdaptiveUsesEveryKindOfHiddenLimit(t *testing.T) {
	for _, kind := range upstream.Kinds() {
		if kind.Bounded || kind.Clients > 1 {
			continue
		}
		t.Run(kind.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := upstream.New(kind, 20, 150*time.Millisecond, 5)
				q := open(t, "200/s", quota.Config{Adaptive: true})
				assert.Zero(t, keepCalling(q, 32, upstream.Length, func(int64) error {
					if reply := s.Call(0); reply.Refused {
						return sluice.RetryAfter(reply.RetryAfter, errHiddenLimit)
					}
					return nil
				}))
				assert.Greater(t, s.Score().Used, 80.0)
				assert.Less(t, s.Score().Refused, 4.0)
			})
		})
	}
}

func TestAdaptiveIsNotSlowedByCallsThatAreAlwaysRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int64
		q := open(t, "100/s burst 1", quota.Config{Adaptive: true, Attempts: 3, Margin: -1})
		failed := keepCalling(q, 16, time.Minute, func(item int64) error {
			tries.Add(1)
			time.Sleep(50 * time.Millisecond)
			if item%100 == 10 {
				return sluice.RetryAfter(0, errHiddenLimit)
			}
			return nil
		})
		assert.Greater(t, tries.Load(), int64(5700))
		assert.InDelta(t, 55, failed, 3)
	})
}
