package redislimit_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func newReplica(t *testing.T, client redis.UniversalClient, cfg redislimit.ReplicaConfig) *redislimit.Replica {
	t.Helper()
	r, err := redislimit.NewReplica(client, cfg)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

// A site is three Replicas with default settings, and a Store on the same counts.
type site struct {
	*fake
	replicas []*redislimit.Replica
	store    *redislimit.Store
}

// eachSite runs a test in a bubble for each algorithm.
func eachSite(t *testing.T, test func(*testing.T, site, sluice.Algorithm)) {
	t.Parallel()
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		synctest.Test(t, func(t *testing.T) { test(t, newSite(t), a) })
	})
}

func newSite(t *testing.T) site {
	s := site{fake: newFake(t)}
	s.store = newStore(t, s.client(), redislimit.Config{})
	for range 3 {
		s.replicas = append(s.replicas, newReplica(t, s.client(), redislimit.ReplicaConfig{Replicas: 3}))
	}
	return s
}

// greedy has the replicas take all they can, and returns when each claim was admitted.
func greedy(t *testing.T, replicas []*redislimit.Replica, c sluice.Claim, span time.Duration) (at []time.Time) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	end := time.Now().Add(span)
	for _, r := range replicas {
		wg.Go(func() { // or else one that waits for Slack would keep the others idle
			for ; time.Now().Before(end); time.Sleep(7 * time.Millisecond) {
				for time.Now().Before(end) && take(t, r, c).Allowed {
					mu.Lock()
					at = append(at, time.Now())
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	return at
}

// assertWithin checks that no span holds more than the limit allows, plus excess.
func assertWithin(t *testing.T, at []time.Time, l sluice.Limit, excess int) {
	t.Helper()
	for i, first := range at {
		for j, last := range at[i:] {
			periods := int(last.Sub(first)/l.Rate.Per) + 1
			if l.Algorithm == sluice.FixedWindow {
				periods = int(last.Truncate(l.Rate.Per).Sub(first.Truncate(l.Rate.Per))/l.Rate.Per) + 1
			}
			allowed := periods * l.Rate.N
			if l.Algorithm == sluice.TokenBucket {
				allowed = l.Burst + int(last.Sub(first)*time.Duration(l.Rate.N)/l.Rate.Per)
			}
			if j+1 > allowed+excess {
				t.Fatalf("%d admitted from %v to %v, want at most %d+%d", j+1, first, last, allowed, excess)
			}
		}
	}
}

func TestReplicaOutOfSlackWaitsForAnExchange(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		for _, delay := range []time.Duration{0, 80 * time.Millisecond} {
			s.delay.Store(int64(delay))
			for _, quota := range []int{3, 19, 20, 60, 1000} {
				r, c := s.replicas[0], claim(a, fmt.Sprint(delay, quota), quota, long)
				assert.Equal(t, quota, admitted(t, r, c, quota), "back to back")
				assert.Zero(t, timed(func() { assert.False(t, take(t, r, c).Allowed) }), "a spent limit refuses at once")

				c.Key += "together"
				together(upTo(quota), func(i int) {
					d, err := r.Take(bg, c)
					assert.True(t, d.Allowed, "%d of %d at once: %v", i, quota, err)
				})
			}
		}
	})
}

func TestSmallSlackStillAdmitsAWholeQuotaAtOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t, newFake(t).client(), redislimit.ReplicaConfig{Replicas: 2, Slack: 0.02})
		together(upTo(99), func(i int) {
			assert.True(t, take(t, r, claim(sluice.TokenBucket, "k", 99, long)).Allowed, "claim %d", i)
		})
	})
}

func TestWaitForSlackEnds(t *testing.T) {
	t.Parallel()
	for cause, want := range map[string]struct {
		after time.Duration
		err   error
	}{
		"cancel": {time.Millisecond, context.Canceled},
		"close":  {time.Millisecond, sluice.ErrClosed},
		"hang":   {260 * time.Millisecond, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, c := newSite(t), claim(sluice.SlidingLog, "k", 20, long)
			r := s.replicas[0]
			admitted(t, r, c, 2)
			synctest.Wait() // it has connected
			s.hung.Store(cause == "hang")
			ctx, cancel := context.WithCancel(bg)
			defer cancel()
			time.AfterFunc(time.Millisecond, map[string]func(){"cancel": cancel, "close": r.Close, "hang": func() {}}[cause])
			assert.Equal(t, want.after, timed(func() {
				d, err := r.Take(ctx, c)
				assert.ErrorIs(t, err, want.err)
				assert.False(t, d.Allowed)
			}), cause)
			s.hung.Store(false)
			time.Sleep(time.Second)
			assert.Equal(t, 18, remaining(t, s.store, c), cause)
		})
	}
}

func TestReplicaWithRareExchangesRefusesPastItsSlack(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		r, c := newReplica(t, s.client(), redislimit.ReplicaConfig{Replicas: 3, SyncEvery: 3 * time.Second}), claim(a, "k", 100, long)
		for i := range 9 {
			assert.Equal(t, 99-10*i, take(t, r, c).Remaining)
			assert.Zero(t, timed(func() { assert.Equal(t, 9, admitted(t, r, c, 20)) }))
			time.Sleep(take(t, r, c).RetryAfter)
		}
		large := claim(a, "large", 100, time.Hour)
		large.N = 30
		assert.Equal(t, 1, admitted(t, r, large, 2), "one claim is always within the slack")
	})
}

func TestReplicaPeeks(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		r, c := s.replicas[0], claim(a, "k", 5, long)
		assert.Equal(t, sluice.Decision{Allowed: true, Remaining: 5}, peek(t, r, c))
		assert.Zero(t, r.Accounts())
		take(t, r, c)
		assert.True(t, peek(t, r, c).Allowed, "out of Slack, Take would wait and be admitted")
		assert.Equal(t, 4, peek(t, r, c).Remaining)
		admitted(t, s.store, c, 4)
		time.Sleep(time.Second)
		d := peek(t, r, c)
		assert.False(t, d.Allowed)
		assert.Equal(t, take(t, r, c), d)
	})
}

func TestResetReachesEveryReplica(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		s.delay.Store(int64(20 * time.Millisecond))
		r, c := s.replicas[0], claim(a, "k}", 20, long)
		for name, reset := range map[string]func(context.Context, sluice.Claim) error{"own": r.Reset, "other": s.replicas[1].Reset, "store": s.store.Reset} {
			require.Equal(t, 20, admitted(t, r, c, 21), name)
			time.Sleep(time.Second)
			require.NoError(t, reset(bg, c))
			admitted(t, s.store, c, 3)
			time.Sleep(time.Second)
			require.Equal(t, 17, admitted(t, r, c, 21), name)
			require.NoError(t, r.Reset(bg, c))
		}

		for after := time.Duration(0); after < 150*time.Millisecond; after += 5 * time.Millisecond {
			take(t, r, c)
			time.Sleep(after)
			require.NoError(t, r.Reset(bg, c))
			time.Sleep(time.Second)
			require.Equal(t, 20, remaining(t, s.store, c), "what was owed is forgotten too")
		}
		s.hung.Store(true)
		require.ErrorIs(t, r.Reset(bg, c), os.ErrDeadlineExceeded)
	})
}

func TestReplicasKeepTheBoundAndTheRate(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		s.delay.Store(int64(80 * time.Millisecond))
		c := claim(a, "k", 100, 2*time.Second)
		at := greedy(t, s.replicas, c, 10*time.Second)
		assertWithin(t, at, c.Limit, 30)
		assert.GreaterOrEqual(t, len(at), 450)
	})
}

func TestExcessIsPaidBack(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		c := claim(a, "k", 100, time.Minute)
		c.N = 100
		require.True(t, take(t, s.store, c).Allowed)
		c.N = 1
		for _, r := range s.replicas {
			assert.Equal(t, 10, admitted(t, r, c, 20), "it has not heard yet")
		}
		time.Sleep(time.Minute + 500*time.Millisecond)
		assert.Equal(t, 70, remaining(t, s.store, c))
	})
}

func TestIdleReplicaLearnsOfTheOthers(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		c := claim(a, "k", 100, long)
		take(t, s.replicas[0], c)
		assert.GreaterOrEqual(t, len(greedy(t, s.replicas[1:2], c, 2*time.Second)), 99)
		assert.False(t, take(t, s.replicas[0], c).Allowed)
	})
}

func TestReportWhoseReplyIsLostIsChargedTwiceAtMost(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		r, c := s.replicas[0], claim(a, "k", 100, long)
		admitted(t, r, c, 4)
		synctest.Wait()
		s.loseReply.Store(true)
		time.Sleep(150 * time.Millisecond)
		admitted(t, r, c, 3)
		time.Sleep(time.Second)
		assert.EqualValues(t, 1, r.Stats().Failed)
		assert.Equal(t, 100-2*4-3, remaining(t, s.store, c))
		assert.Equal(t, 88, take(t, r, c).Remaining)
	})
}

func TestCutOffReplicasKeepToTheirShare(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		c := claim(a, "k", 90, 3*time.Second)
		s.hung.Store(true)
		at := greedy(t, s.replicas[:1], c, 30*time.Second)
		third := claim(a, "k", 30, 3*time.Second)
		assertWithin(t, at, third.Limit, 9) // the slack, before it notices
		assert.GreaterOrEqual(t, len(at), 270)
		assert.Equal(t, 30, admitted(t, s.replicas[0], claim(a, "new", 90, long), 50))
		assert.Equal(t, 1, admitted(t, s.replicas[0], claim(a, "small", 2, long), 50))

		s.hung.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, 60, remaining(t, s.store, claim(a, "new", 90, long)))
		assert.GreaterOrEqual(t, remaining(t, s.store, c), 60, "what came back meanwhile is not owed")
		assert.Greater(t, len(greedy(t, s.replicas[:1], c, 6*time.Second)), 140, "the whole rate again")
	})
}

func TestCutIsNoticedThoughTheClientNeverReturns(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f, c := newFake(t), claim(sluice.SlidingLog, "k", 90, long)
		r := newReplica(t, opaque{f.client()}, redislimit.ReplicaConfig{Replicas: 3})
		f.before = func() { <-t.Context().Done() }
		assert.Len(t, greedy(t, []*redislimit.Replica{r}, c, 3*time.Second), 30)
	})
}

func TestCutAddsNoShareOnTopOfWhatWasUsed(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		c := claim(a, "k", 300, 10*time.Second)
		take(t, s.replicas[1], c)
		take(t, s.replicas[2], c)
		at := greedy(t, s.replicas[:1], c, 1500*time.Millisecond)
		time.Sleep(300 * time.Millisecond)
		s.hung.Store(true)
		at = append(at, greedy(t, s.replicas, c, 30*time.Second)...)
		assertWithin(t, at, c.Limit, 90)
		assert.Greater(t, len(at), 850)
	})
}

func TestReplicaTakeAllIsAllOrNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		r, wide, narrow := s.replicas[0], claim(a, "wide", 1000, long), claim(a, "narrow", 2, long)
		for i := range 5 {
			ds, err := r.TakeAll(bg, []sluice.Claim{wide, narrow, wide})
			require.NoError(t, err)
			assert.Equal(t, i < 2, ds[0].Allowed)
			assert.Equal(t, max(998-2*i, 996), ds[2].Remaining)
		}
		assert.Equal(t, sluice.Decision{RetryAfter: long, ResetAfter: long}, take(t, r, claim(a, "wide", 0, long)))
		dead, cancel := context.WithCancel(bg)
		cancel()
		_, err := r.Take(dead, wide)
		require.ErrorIs(t, err, context.Canceled)

		r.Close()
		assert.Equal(t, 996, remaining(t, s.store, wide), "Close settles")
		_, err = r.Take(bg, wide)
		assert.ErrorIs(t, err, sluice.ErrClosed)
	})
}

func TestReplicaForgetsAndFallsIdle(t *testing.T) {
	t.Parallel()
	for _, hung := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake(t)
			r := newReplica(t, f.client(), redislimit.ReplicaConfig{Replicas: 1, SyncEvery: 10 * time.Millisecond})
			f.hung.Store(hung)
			for i := range 30 {
				take(t, r, claim(sluice.SlidingLog, strconv.Itoa(i), 1, time.Second))
			}
			time.Sleep(20 * time.Second)
			assert.Zero(t, r.Accounts())
			assert.Empty(t, f.Keys(), "counts expire")
			f.roundTrips.Store(0)
			time.Sleep(time.Hour)
			assert.Zero(t, f.roundTrips.Load())
		})
	}
}

func TestFastLimitsGetTheirRateByDefault(t *testing.T) {
	t.Parallel()
	bucket := func(n, burst int) sluice.Limit {
		return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(n), Burst: burst}
	}
	for limit, slack := range map[sluice.Limit]int{
		bucket(1000, 100): 100, bucket(1000, 20): 100, bucket(100, 5): 10, bucket(5, 1): 1,
		claim(sluice.SlidingLog, "", 100, 250*time.Millisecond).Limit: 10,
	} {
		for busy, delay := range map[int]time.Duration{1: 2 * time.Millisecond, 3: 20 * time.Millisecond} {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t)
				s.delay.Store(int64(delay))
				const span = 2 * time.Second
				at := greedy(t, s.replicas[:busy], sluice.Claim{Limit: limit}, span)
				assertWithin(t, at, limit, (busy-1)*slack*3/2) // one alone does not overshoot
				full := limit.Rate.N * int(span/limit.Rate.Per)
				assert.GreaterOrEqual(t, len(at), full*9/10, "%v, %d busy", limit, busy)
			})
		}
	}
}

func TestShallowBucketOnASlowLink(t *testing.T) {
	t.Parallel()
	c := sluice.Claim{Limit: sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(1000), Burst: 20}}
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.delay.Store(int64(80 * time.Millisecond))
		at := greedy(t, s.replicas, c, 2*time.Second)
		assertWithin(t, at, c.Limit, 300)
		assert.Greater(t, len(at), 1900)

		c.Key = "alone"
		r := newReplica(t, s.client(), redislimit.ReplicaConfig{Replicas: 3, Slack: 0.25})
		assert.Greater(t, len(greedy(t, []*redislimit.Replica{r}, c, 2*time.Second)), 1800)
	})
}

func TestSlowLimitsLeaveTheExchangesSyncEveryApart(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		for range 100 {
			admitted(t, s.replicas[0], claim(a, "k", 1000, time.Minute), 9)
			time.Sleep(10 * time.Millisecond)
		}
		assert.InDelta(t, 11, s.roundTrips.Load(), 1)
	})
}

func TestWaitersOnCutOffReplicasKeepToTheirShare(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		c := claim(a, "k", 90, 3*time.Second)
		var mu sync.Mutex
		var at []time.Time
		wait := func(replicas []*redislimit.Replica, span time.Duration) int {
			ctx, cancel := context.WithTimeout(bg, span)
			defer cancel()
			before := len(at)
			together(replicas, func(r *redislimit.Replica) {
				for limiter := forKey(t, r, c.Limit); limiter.Wait(ctx) == nil; {
					mu.Lock()
					at = append(at, time.Now())
					mu.Unlock()
				}
			})
			return len(at) - before
		}
		assert.GreaterOrEqual(t, wait(s.replicas, time.Second), 90)
		s.hung.Store(true)
		assert.InDelta(t, 270, wait(s.replicas, 10*time.Second), 35, "a third each")
		assertWithin(t, at, c.Limit, 3)
		assert.InDelta(t, 90, wait(s.replicas[:1], 9*time.Second), 5, "no more for being alone")

		daily := claim(a, "daily", 90, long)
		starts := book(t, s.replicas[0], calls(daily, 50)).Starts
		require.Len(t, starts, 30)
		refund := calls(daily, 1)
		refund.Calls, refund.Corrections = nil, []reserve.Correction{{Start: starts[0], N: -10}}
		assert.EqualValues(t, 10, book(t, s.replicas[0], refund).Counts[0].Remaining)
		s.hung.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, 70, remaining(t, s.store, daily), "Redis is told what still counts")
		assert.GreaterOrEqual(t, wait(s.replicas[:1], 9*time.Second), 260, "the whole rate again")
	})
}

func TestCutOffReplicaRefundsOnItsShare(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		r, c := s.replicas[0], claim(a, "k", 9, long)
		s.hung.Store(true)
		require.ErrorIs(t, reserve.Of(r).Store.Reserve(bg, calls(c, 1), new(reserve.Reply)), os.ErrDeadlineExceeded)
		time.Sleep(3 * time.Second)
		for i := range 10 {
			_, refund := bookOne(t, r, c, 0)
			assert.Equal(t, i < 8, refund != nil, i)
			if i < 5 {
				refund()
			}
		}
	})
}

// Such a Redis still answers the exchanges that only look.
func TestWaitersGetTheirShareWhileRedisCannotWrite(t *testing.T) {
	t.Parallel()
	master := redistest.StartTCP(t)
	for fault, steps := range map[string][2]func(*redistest.Server){
		"OOM": {
			func(s *redistest.Server) { s.Do("CONFIG", "SET", "maxmemory", "1") },
			func(s *redistest.Server) { s.Do("CONFIG", "SET", "maxmemory", "0") },
		},
		"READONLY": {
			func(s *redistest.Server) { s.Follow(master) },
			func(s *redistest.Server) { s.Do("REPLICAOF", "NO", "ONE") },
		},
	} {
		server, cfg, c := redistest.Start(t), redislimit.Config{Timeout: patient}, claim(sluice.SlidingLog, sluice.SlidingLog.String(), 90, long)
		r := newReplica(t, server.Client(), redislimit.ReplicaConfig{Config: cfg, Replicas: 3, SyncEvery: 10 * time.Millisecond})
		limiter := forKey(t, r, c.Limit)
		ctx, cancel := context.WithTimeout(bg, patient)
		defer cancel()
		steps[0](server)
		require.NoError(t, limiter.WaitN(ctx, 29), fault)
		failed := r.Stats().Failed
		redistest.Await(t, "exchanges", func() bool { return r.Stats().Failed > failed+5 })
		assert.Len(t, book(t, r, calls(c, 50)).Starts, 1, "%s: the rest of its third", fault)

		steps[1](server)
		s := newStore(t, server.Client(), cfg)
		redistest.Await(t, "the report", func() bool { return remaining(t, s, c) == 60 })
		require.NoError(t, limiter.WaitN(ctx, 60), fault)
	}
}

func TestLinkThatLosesEveryReplyIsNotChargedAgainAndAgain(t *testing.T) {
	eachSite(t, func(t *testing.T, s site, a sluice.Algorithm) {
		r, c := s.replicas[0], claim(a, "k", 100, long)
		admitted(t, r, c, 4)
		synctest.Wait()
		s.delay.Store(int64(300 * time.Millisecond))
		time.Sleep(3 * time.Second)
		s.delay.Store(0)
		time.Sleep(time.Second)
		assert.Equal(t, 100-2*4, remaining(t, s.store, c))
	})
}

func TestReplicaKeepsToItsShareOfACountThatRedisCannotUse(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		require.NoError(t, s.Set("sluice:v1:tb:{k}", "hello"))
		assert.Len(t, greedy(t, s.replicas[:1], claim(sluice.TokenBucket, "k", 90, long), time.Second), 30)
	})
}
