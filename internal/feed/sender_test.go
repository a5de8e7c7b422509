package feed_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
		for _, counted := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				s := start(feed.Config{Rate: sluice.PerSecond(1000), Burst: 1}, counted)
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

// start returns a plain Sender, or that of Tokens.
func start(cfg feed.Config, counted bool) *feed.Sender[struct{}] {
	if counted {
		tokens := feed.StartTokens(cfg)
		tokens.C()
		return tokens.Sender
	}
	s := feed.NewSender[struct{}](cfg)
	s.Start(func() {
		for s.Send(struct{}{}) {
			continue
		}
	})
	return s
}

func TestCallerBackWithinAnIntervalKeepsLateTokens(t *testing.T) {
	for _, c := range []struct {
		perSecond int
		away      time.Duration
		kept      bool
	}{
		{200, 4 * ms, true}, {200, 6 * ms, false},
		{10_000, ms / 2, true}, {10_000, 2 * ms, false},
	} {
		for _, counted := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				s := start(feed.Config{Rate: sluice.PerHour(1), Burst: 1}, counted)
				defer s.Stop()
				require.NoError(t, s.SetRate(sluice.PerSecond(c.perSecond)))
				s.Do(func() { time.Sleep(pace.MaxLate) })
				<-s.C()
				time.Sleep(c.away)
				back := time.Now()
				<-s.C()
				<-s.C()
				assert.Equal(t, c.kept, time.Since(back) == 0, "%+v", c)
			})
		}
	}
}

// No receiver is scheduled until, after 600 ms, the machine is free.
func TestReceiversWhoAreSlowToRunDoNotStartTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := feed.StartTokens(feed.Config{Rate: sluice.PerSecond(200), Burst: 1})
		defer tokens.Stop()
		free := time.Now().Add(600 * ms)
		starts := make(chan time.Time)
		for range 200 {
			go func() {
				_, direct := tokens.Channels()
				confirm := <-direct
				time.Sleep(time.Until(free))
				if confirm {
					tokens.Confirm()
				}
				starts <- time.Now()
			}()
		}
		together := 0
		for range 200 {
			if (<-starts).Equal(free) {
				together++
			}
		}
		assert.Equal(t, 1+4, together, "Burst, and 20 ms' worth")
	})
}

// Each receiver takes longer than an interval to run, so the feeder always has both
// a token and a taker.
func TestDoIsServedThoughTheFeederNeverCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := feed.StartTokens(feed.Config{Rate: sluice.PerSecond(200), Burst: 1})
		for range 200 {
			go func() {
				_, direct := tokens.Channels()
				select {
				case <-direct:
					time.Sleep(10 * ms)
					tokens.Confirm()
				case <-tokens.Done():
				}
			}()
		}
		time.Sleep(100 * ms)
		start := time.Now()
		assert.False(t, tokens.TakeUnsent(0), "the late tokens are for those who wait")
		tokens.Stop()
		assert.LessOrEqual(t, time.Since(start), 30*ms)
	})
}
