package feed_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/feed"
	"github.com/sluice/sluice/internal/pace"
)

const ms = time.Millisecond

// Timers are never late on an exact clock, so the test holds the feeder up with
// Do. The rest of Sender is tested through tokenchan and leakyqueue.
func TestLateTokensAreDeliveredUpToMaxLate(t *testing.T) {
	for _, c := range []struct {
		stall   time.Duration
		waiting bool
		want    int64
	}{
		{5 * ms, true, 5},
		{pace.MaxLate, true, 20},
		{2 * time.Second, true, 21},
		{2 * time.Second, false, 1},
	} {
		for _, share := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				s := feed.NewSender[int](feed.Config{Rate: sluice.PerSecond(1000), Burst: 1, Share: share})
				s.Start(func() {
					for s.Send(0) {
						continue
					}
				})
				defer s.Stop()
				synctest.Wait()
				s.Do(func() { time.Sleep(c.stall) })
				if !c.waiting {
					time.Sleep(2 * pace.HandOff)
				}

				var got atomic.Int64
				go func() {
					for {
						select {
						case <-s.C():
							got.Add(1)
						case <-s.Done():
							return
						}
					}
				}()
				synctest.Wait()
				assert.Equal(t, c.want, got.Load(), "%+v", c)
				time.Sleep(100 * ms)
				synctest.Wait()
				assert.Equal(t, c.want+100, got.Load(), "%+v: then the plain rate", c)
			})
		}
	}
}
