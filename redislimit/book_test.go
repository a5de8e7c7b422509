package redislimit_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/redislimit"
)

func TestNoTrafficExceedsTheLimit(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for seed := range uint64(20) {
		s, pass := clocked(t, server, server.Client())
		storetest.Traffic(t, s, 1000+seed, 300, false, pass)
	}
}

// onBothLuas runs a test on Redis's Lua, whose numbers are floats, and on Lua 5.4.
func onBothLuas(t *testing.T, test func(t *testing.T, fresh func() (*redislimit.Store, func(time.Duration) time.Time))) {
	for name, connect := range map[string]func(*testing.T, *redistest.Server) *redis.Client{
		"Floats":   func(_ *testing.T, s *redistest.Server) *redis.Client { return s.Client() },
		"Integers": lua54Client,
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			client := connect(t, server)
			test(t, func() (*redislimit.Store, func(time.Duration) time.Time) { return clocked(t, server, client) })
		})
	}
}

// inMemory runs play on a meter.Store, and returns its replies.
func inMemory(t *testing.T, play func(sluice.Store, func(time.Duration) time.Time) []booking.Reply) (replies []booking.Reply) {
	synctest.Test(t, func(t *testing.T) {
		local, err := meter.NewStore(meter.StoreConfig{})
		require.NoError(t, err)
		defer local.Close()
		replies = play(local, func(d time.Duration) time.Time {
			time.Sleep(d)
			return time.Now()
		})
	})
	return replies
}

func TestBooksAsMeterDoes(t *testing.T) {
	t.Parallel()
	seeds := map[bool]uint64{false: 15, true: 2} // by whether Lua is the slow stand-in
	onBothLuas(t, func(t *testing.T, fresh func() (*redislimit.Store, func(time.Duration) time.Time)) {
		for seed := range seeds[strings.HasSuffix(t.Name(), "Integers")] {
			play := func(s sluice.Store, pass func(time.Duration) time.Time) []booking.Reply {
				return storetest.Traffic(t, s, seed, 300, true, pass)
			}
			want := inMemory(t, play)
			for i, got := range play(fresh()) {
				require.Equal(t, rounded(want[i]), rounded(got), "seed %d, reply %d", seed, i)
			}
		}
	})
}

func TestHugeBookingsAreExact(t *testing.T) {
	t.Parallel()
	onBothLuas(t, func(t *testing.T, fresh func() (*redislimit.Store, func(time.Duration) time.Time)) {
		for _, n := range []int{1_000_000_000, min(math.MaxInt, 864_000_000_000_000)} {
			for _, a := range storetest.Algorithms() {
				l := booking.LimitOf(storetest.Limit(a, n, 24*time.Hour))
				l.Margin = time.Second
				play := func(s sluice.Store, pass func(time.Duration) time.Time) (replies []booking.Reply) {
					var corrections []booking.Correction
					for i := range uint64(30) {
						pass(54 * time.Minute)
						req := booking.Request{Owner: 1 + i%3, Seq: 1 + i, Corrections: corrections, Limits: []booking.Limit{l}, Horizon: 20 * time.Millisecond}
						req.Calls = []booking.Call{{Cost: []int64{int64(n / 5 * int(1+i%3))}, Times: math.MaxInt}}
						var reply booking.Reply
						require.NoError(t, booking.Of(s).Book(bg, &req, &reply))
						if corrections = req.Refunds(reply.Grants); len(corrections) > 0 {
							corrections[0].N /= 2
						}
						reply.Counts[0].Remaining /= int64(n / 1000) // a tick is many tokens
						replies = append(replies, reply)
					}
					return replies
				}
				want := inMemory(t, play)
				for i, got := range play(fresh()) {
					require.Equal(t, rounded(want[i]), rounded(got), "%d a day, %v, reply %d", n, a, i)
				}
			}
		}
	})
}

func TestReplicaBooksAndRefundsInRedis(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f, c := newFake(t), claim(sluice.SlidingLog, "k", 10, long)
		r, s := newReplica(t, f.client(), redislimit.ReplicaConfig{Replicas: 2}), newStore(t, f.client(), redislimit.Config{})
		require.Len(t, book(t, r, calls(c, 3)).Grants, 1)
		var tab booking.Tab
		_, err := r.TakeAll(tab.Open(bg), []sluice.Claim{c})
		require.NoError(t, err)
		assert.Equal(t, 6, remaining(t, s, c))
		require.NoError(t, tab.Refund(bg, 0))
		assert.Equal(t, 7, remaining(t, s, c))
		assert.False(t, booking.Of(r).Wrapped)
	})
}

// calls returns a request for so many calls of the claim.
func calls(c sluice.Claim, times int) *booking.Request {
	return &booking.Request{
		Key: c.Key, Owner: 1, Limits: []booking.Limit{booking.LimitOf(c.Limit)},
		Calls: []booking.Call{{Cost: []int64{1}, Times: times}}, Horizon: 20 * time.Millisecond,
	}
}

func book(t *testing.T, s sluice.Store, req *booking.Request) (reply booking.Reply) {
	t.Helper()
	require.NoError(t, booking.Of(s).Book(bg, req, &reply))
	return reply
}

func TestCancelledBookingOrTabCostsNothing(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		bubble(t, 10*time.Millisecond, func(t *testing.T, _ *fake, s *redislimit.Store) {
			c := claim(a, "k", 10, long)
			take(t, s, c)
			for _, call := range []func(context.Context) error{
				func(ctx context.Context) error { return booking.Of(s).Book(ctx, calls(c, 4), new(booking.Reply)) },
				func(ctx context.Context) error {
					_, err := s.TakeAll(new(booking.Tab).Open(ctx), []sluice.Claim{c, c})
					return err
				},
			} {
				ctx, cancel := context.WithTimeout(bg, time.Millisecond)
				require.ErrorIs(t, call(ctx), context.DeadlineExceeded)
				cancel()
				time.Sleep(time.Second)
				assert.Equal(t, 9, remaining(t, s, c))
			}
		})
	})
}

func TestCorrectionWhoseReplyIsLostIsAppliedOnce(t *testing.T) {
	bubble(t, 0, func(t *testing.T, f *fake, s *redislimit.Store) {
		c := claim(sluice.TokenBucket, "k", 10, long)
		req := calls(c, 8)
		req.Corrections, req.Seq, req.Calls = req.Refunds(book(t, s, req).Grants), 1, nil
		req.Corrections[0].N = -3
		f.loseReply.Store(true)
		require.Error(t, booking.Of(s).Book(bg, req, new(booking.Reply)))
		assert.EqualValues(t, 5, book(t, s, req).Counts[0].Remaining)
	})
}

func TestBookingGoesOnWhileItsSlotMoves(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	c, s := claim(sluice.SlidingLog, "k", 10, long), newStore(t, cluster.Client(), redislimit.Config{Timeout: patient})
	book(t, s, calls(c, 2))
	cluster.MoveSlot("sluice:v1:sl:86400000000000000:{k}", func() {
		assert.Len(t, book(t, s, calls(c, 1)).Grants, 1)
	})
	assert.Less(t, remaining(t, s, c), 8)
	assert.Zero(t, s.Stats().Failed)
}

func TestLinesAndNamedCountsHaveTheirKeysAndExpire(t *testing.T) {
	bubble(t, 0, func(t *testing.T, f *fake, s *redislimit.Store) {
		req := calls(claim(sluice.TokenBucket, "k", 10, time.Minute), 1)
		req.Limits = append(req.Limits, req.Limits[0], booking.LimitOf(storetest.Limit(sluice.SlidingWindow, 10, time.Second)))
		booking.NameCounts("", req.Limits[:2])
		booking.NameCounts("in {tokens}", req.Limits[2:])
		req.Calls[0].Cost, req.Seq, req.Pause = []int64{1, 1, 1}, 1, time.Millisecond
		book(t, s, req)
		assert.Equal(t, []string{
			"sluice:v1:line:{k}", "sluice:v1:sw:1000000000:in+%7Btokens%7D:{k}", "sluice:v1:tb:%2F1m0s:{k}", "sluice:v1:tb:{k}",
		}, f.Keys())
		time.Sleep(booking.RetryFor + time.Second)
		assert.Empty(t, f.Keys())
	})
}

// rounded describes a reply with no receipts, and to a quarter of a millisecond. A
// refund may keep back a tick, and the ticks differ.
func rounded(r booking.Reply) string {
	const grain = time.Millisecond / 4
	text := fmt.Sprint(r.Paused, r.Wait.Round(grain), r.Retry.Round(grain))
	for _, c := range r.Counts {
		text += fmt.Sprint(" | left ", c.Remaining, c.Wait.Round(grain), c.ResetAfter.Round(grain))
	}
	for _, g := range r.Grants {
		text += fmt.Sprint(" | granted ", g.Times, g.Wait.Round(grain))
	}
	return text
}
