package redislimit_test

import (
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
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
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
func inMemory(t *testing.T, play func(sluice.Store, func(time.Duration) time.Time) []reserve.Reply) (replies []reserve.Reply) {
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
			play := func(s sluice.Store, pass func(time.Duration) time.Time) []reserve.Reply {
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
				l := limit.Convert("k", new(storetest.Limit(a, n, 24*time.Hour)))
				l.Margin = time.Second
				play := func(s sluice.Store, pass func(time.Duration) time.Time) (replies []reserve.Reply) {
					var corrections []reserve.Correction
					for i := range 30 {
						pass(54 * time.Minute)
						cost := int64(n / 5 * (1 + i%3))
						reply := book(t, s, &reserve.Request{
							Limits: []reserve.Limit{l}, Corrections: corrections, Calls: []reserve.Call{{Cost: []int64{cost}, Times: 4096}},
							MaxWait: 40 * time.Millisecond, Waiter: reserve.Waiter{ID: uint32(1 + i%3), Tier: 1, Lease: time.Second},
						})
						corrections = nil
						for _, start := range reply.Starts {
							corrections = append(corrections, reserve.Correction{Start: start, N: -cost / 2})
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
		require.Len(t, book(t, r, calls(c, 3)).Starts, 3)
		_, refund := bookOne(t, r, c, 0)
		assert.Equal(t, 6, remaining(t, s, c))
		refund()
		assert.Equal(t, 7, remaining(t, s, c))
	})
}

// calls returns a waiter's request for so many calls of the claim.
func calls(c sluice.Claim, times int) *reserve.Request {
	return &reserve.Request{
		Limits: []reserve.Limit{limit.Convert(c.Key, &c.Limit)}, Calls: []reserve.Call{{Cost: []int64{1}, Times: times}}, MaxWait: 40 * time.Millisecond,
		Waiter: reserve.Waiter{ID: 1, Tier: 1, Lease: time.Second, Scopes: []reserve.Scope{{Key: c.Key}}},
	}
}

func book(t *testing.T, s sluice.Store, req *reserve.Request) (reply reserve.Reply) {
	t.Helper()
	require.NoError(t, reserve.Of(s).Store.Reserve(bg, req, &reply))
	return reply
}

func TestBookingGoesOnWhileItsSlotMoves(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	c, s := claim(sluice.SlidingLog, "k", 10, long), newStore(t, cluster.Client(), redislimit.Config{Timeout: patient})
	book(t, s, calls(c, 2))
	cluster.MoveSlot("sluice:v1:sl:86400000000000000:{k}", func() {
		assert.Len(t, book(t, s, calls(c, 1)).Starts, 1)
	})
	assert.Less(t, remaining(t, s, c), 8)
	assert.Zero(t, s.Stats().Failed)
}

func TestNotesPausesAndNamedCountsHaveTheirKeysAndExpire(t *testing.T) {
	bubble(t, 0, func(t *testing.T, f *fake, s *redislimit.Store) {
		req := calls(claim(sluice.TokenBucket, "k", 10, time.Minute), 1)
		day := sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.Rate{N: 10, Per: 24 * time.Hour}, Zone: "Asia/Tokyo"}
		req.Limits = append(req.Limits, limit.Convert("k", &day), limit.Convert("k", new(storetest.Limit(sluice.SlidingWindow, 10, time.Second))))
		req.Limits[2].Name, req.Calls[0].Cost = "in {tokens}", []int64{1, 1, 1}
		req.Waiter.Scopes, req.Waiter.Pause = []reserve.Scope{{Key: "k", Name: "child"}, {Key: "k"}}, time.Millisecond
		book(t, s, req)
		assert.Equal(t, []string{
			"sluice:v1:fw:86400000000000:@Asia%2FTokyo:{k}", "sluice:v1:fw:86400000000000:@Asia%2FTokyo:{k}:notes",
			"sluice:v1:pause:child:{k}",
			"sluice:v1:sw:1000000000:in+%7Btokens%7D:{k}", "sluice:v1:sw:1000000000:in+%7Btokens%7D:{k}:notes",
			"sluice:v1:tb:{k}", "sluice:v1:tb:{k}:notes",
		}, f.Keys())
		time.Sleep(24 * time.Hour)
		assert.Empty(t, f.Keys())
	})
}

// rounded describes a reply to a quarter of a millisecond. A refund may keep back a tick, and the ticks differ.
func rounded(r reserve.Reply) string {
	const grain = time.Millisecond / 4
	text := fmt.Sprint(r.Now, r.Paused, r.Behind)
	for _, c := range r.Counts {
		text += fmt.Sprint(" | left ", c.Remaining, c.Wait.Round(grain), c.Reset.Round(grain))
	}
	for _, start := range r.Starts {
		text += fmt.Sprint(" | starts in ", (start - r.Now).Round(grain))
	}
	return text
}
