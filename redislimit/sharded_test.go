package redislimit_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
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
	"github.com/sluice/sluice/redislimit"
)

// opaque hides a client's type, so that a Store must assume it has many servers.
type opaque struct{ redis.UniversalClient }

// lossy is a connection that loses the reply to a charge while lose is set.
type lossy struct {
	net.Conn
	lose    *atomic.Bool
	charged bool
}

func (c *lossy) Write(p []byte) (int, error) {
	c.charged = bytes.Contains(p, []byte(",9,1\r\n")) || // a Take of 1 from 10
		bytes.Contains(p, []byte(`"quota":10,`)) && !bytes.Contains(p, []byte("peek"))
	return c.Conn.Write(p)
}

func (c *lossy) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.charged && c.lose.Load() {
		c.Close()
		return 0, io.EOF
	}
	return n, err
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	client := cluster.Client()
	t.Run("Contract", func(t *testing.T) { runContract(t, client) })
	t.Run("AFamilyOfQuotasSharesItsLimits", func(t *testing.T) { aFamilyOfQuotasSharesItsLimits(t, cluster) })

	t.Run("LostRepliesAreChargedOnce", func(t *testing.T) {
		var lose atomic.Bool
		client := redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: []string{cluster[0].Addr},
			Dialer: func(_ context.Context, network, addr string) (net.Conn, error) {
				conn, err := net.Dial(network, addr)
				return &lossy{Conn: conn, lose: &lose}, err
			},
		})
		defer client.Close()
		s := newStore(t, client, redislimit.Config{Timeout: patient})
		// One key puts both counts on one node, so that they go in one pipeline.
		a, b := claim(sluice.TokenBucket, "lossy", 10, long), claim(sluice.SlidingLog, "lossy", 10, long)
		take(t, s, a)
		lose.Store(true)
		_, err := s.Take(bg, a)
		require.ErrorIs(t, err, io.EOF)
		_, err = s.TakeAll(bg, []sluice.Claim{a, b})
		require.ErrorIs(t, err, io.EOF)
		assert.Equal(t, 7, recovers(t, s, a))
		assert.Equal(t, 9, recovers(t, s, b))
	})

	t.Run("SlotMovesUnderLoad", func(t *testing.T) {
		s, c := newStore(t, client, redislimit.Config{Timeout: patient}), claim(sluice.SlidingLog, "moving", 1_000_000, long)
		take(t, s, c)
		stop := hammer(8, func(g int) {
			// Other keys make the batches pipelines, and one shares the slot.
			other := claim(sluice.TokenBucket, []string{"moving", "still"}[g%2], 1_000_000, long)
			_, err := s.Take(bg, c)
			_, otherErr := s.Take(bg, other)
			assert.NoError(t, errors.Join(err, otherErr))
		})
		for range 2 {
			cluster.MoveSlot("sluice:v1:sl:86400000000000000:{moving}", func() {
				for _, node := range cluster {
					node.Do("SCRIPT", "FLUSH")
				}
				before := s.Stats().Admitted
				redistest.Await(t, "calls", func() bool { return t.Failed() || s.Stats().Admitted > before+100 })
			})
		}
		assert.Equal(t, 1_000_000-1-stop(), remaining(t, s, c), "each call is charged once")
	})

	t.Run("RacingTakeAllsAreAllOrNothing", func(t *testing.T) {
		s := newStore(t, client, redislimit.Config{Timeout: patient})
		eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
			wide, narrow := claim(a, "wide", 1000, long), claim(a, "narrow", 20, long)
			var passed atomic.Int32
			var wg sync.WaitGroup
			for range 64 {
				wg.Go(func() {
					if ds, err := s.TakeAll(bg, []sluice.Claim{wide, narrow}); assert.NoError(t, err) && ds[0].Allowed {
						passed.Add(1)
					}
				})
			}
			wg.Wait()
			assert.EqualValues(t, 20, passed.Load())
			assert.Equal(t, 980, remaining(t, s, wide))
		})
	})

	t.Run("ReplicaSettles", func(t *testing.T) {
		cfg := redislimit.Config{Prefix: "replica:", Timeout: patient}
		r := newReplica(t, client, redislimit.ReplicaConfig{Config: cfg, Replicas: 2})
		keys := []string{"", "a", "b", "{", "}", "{}", "x{y}"}
		for _, key := range keys {
			assert.Equal(t, 3, admitted(t, r, claim(sluice.TokenBucket, key, 100, long), 3))
		}
		r.Close()
		for _, key := range keys {
			assert.Equal(t, 97, remaining(t, newStore(t, client, cfg), claim(sluice.TokenBucket, key, 100, long)), key)
		}
	})

	t.Run("FrozenNodeLeavesTheOthersWorking", func(t *testing.T) {
		lost := claim(sluice.TokenBucket, "lost", 50, long)
		take(t, newStore(t, client, redislimit.Config{Timeout: patient}), lost)
		frozen := cluster.Owner("sluice:v1:tb:{lost}")
		s := newStore(t, client, redislimit.Config{Timeout: 500 * time.Millisecond})
		var safe sluice.Claim
		for i := 0; safe.Key == "" || cluster.Owner("sluice:v1:tb:{"+safe.Key+"}") == frozen; i++ {
			safe = claim(sluice.TokenBucket, strconv.Itoa(i), 5, long)
			recovers(t, s, safe)
			take(t, s, safe)
		}
		frozen.Freeze()
		require.Error(t, failsFast(t, s, lost))
		_, err := s.TakeAll(bg, []sluice.Claim{safe, lost})
		require.Error(t, err)
		assert.Equal(t, 3, take(t, s, safe).Remaining)

		fresh := newStore(t, client, redislimit.Config{Timeout: 500 * time.Millisecond})
		require.Error(t, failsFast(t, fresh, lost))
		assert.Equal(t, 2, take(t, fresh, safe).Remaining, "also if the first calls went to that node")
		frozen.Thaw()
		// Each Store sends two calls before it stops sending, and each of those may be charged.
		assert.GreaterOrEqual(t, recovers(t, s, lost), 49-2*2)
	})

	t.Run("CloseOnAFrozenNode", func(t *testing.T) {
		c := claim(sluice.TokenBucket, "lost", 5, long)
		s := newStore(t, cluster.Client(), redislimit.Config{Timeout: brief})
		recovers(t, s, c)
		frozen := cluster.Owner("sluice:v1:tb:{lost}")
		frozen.Freeze()
		defer frozen.Thaw()
		require.Error(t, failsFast(t, s, c))
		assert.Less(t, timed(s.Close), tolerable)
	})
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	const key = "sluice:v1:tb:{k}"
	cluster, c := redistest.StartCluster(t), claim(sluice.TokenBucket, "k", 5, long)
	s := newStore(t, cluster.Client(), redislimit.Config{Timeout: time.Second})
	recovers(t, s, c)
	assert.Equal(t, 3, admitted(t, s, c, 3))
	master := cluster.Owner(key)
	standby := cluster.AddStandby(master)
	master.Kill()
	_, err := s.Take(bg, c)
	require.Error(t, err)
	standby.Do("CLUSTER", "FAILOVER", "TAKEOVER") // as an election would, without its wait
	assert.Equal(t, 2, recovers(t, s, c))
	assert.Equal(t, 2, admitted(t, s, c, 3))
}

func TestFrozenShardLeavesTheRingWorking(t *testing.T) {
	t.Parallel()
	frozen := redistest.StartTCP(t)
	ring := redis.NewRing(&redis.RingOptions{
		Addrs:              map[string]string{"a": frozen.Addr, "b": redistest.StartTCP(t).Addr},
		HeartbeatFrequency: time.Hour,
	})
	defer ring.Close()
	s, onFrozen := newStore(t, ring, redislimit.Config{Timeout: 500 * time.Millisecond}), map[bool]sluice.Claim{}
	for i := 0; len(onFrozen) < 2; i++ {
		shard, err := ring.GetShardClientForKey(strconv.Itoa(i))
		require.NoError(t, err)
		c := claim(sluice.TokenBucket, strconv.Itoa(i), 5, long)
		onFrozen[shard.Options().Addr == frozen.Addr] = c
		recovers(t, s, c)
	}
	frozen.Freeze()
	require.Error(t, failsFast(t, s, onFrozen[true]))
	assert.True(t, take(t, s, onFrozen[false]).Allowed)
	assert.Less(t, timed(s.Close), tolerable)
}

func TestRingKeepsEachKeyOnItsShard(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": redistest.StartTCP(t).Addr, "b": redistest.StartTCP(t).Addr}})
	defer ring.Close()
	s := newStore(t, ring, redislimit.Config{Timeout: patient})
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() {
			_, err := s.Take(bg, claim(sluice.FixedWindow, strconv.Itoa(i%20), 3, long))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	assert.Equal(t, sluice.Stats{Admitted: 60, Refused: 140}, s.Stats())
}

// lostRace makes a TakeAll of c and another claim, which a rival takes between the
// check and the charge. meanwhile runs between the charge and the refund.
func lostRace(t *testing.T, c sluice.Claim, meanwhile func(rival *redislimit.Store)) (rival *redislimit.Store) {
	f := newFake(t)
	rival = newStore(t, f.client(), redislimit.Config{})
	s, scarce := newStore(t, opaque{f.client()}, redislimit.Config{Timeout: time.Hour}), claim(sluice.FixedWindow, "scarce", 1, long)
	f.before = func() {
		before := f.before
		f.before = nil
		switch f.roundTrips.Load() {
		case 3:
			take(t, rival, scarce)
		case 6:
			meanwhile(rival)
		}
		f.before = before
	}
	ds, err := s.TakeAll(bg, []sluice.Claim{c, scarce})
	require.NoError(t, err)
	f.before = nil
	assert.Equal(t, sluice.Decision{Remaining: 10}, ds[0])
	assert.False(t, ds[1].Allowed)
	assert.Positive(t, ds[1].RetryAfter)
	return rival
}

func TestRefundUndoesTheCharge(t *testing.T) {
	t.Parallel()
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		synctest.Test(t, func(t *testing.T) {
			c, later := claim(a, "k", 10, time.Hour), claim(a, "k", 10, time.Hour)
			c.N = 4
			s := lostRace(t, c, func(rival *redislimit.Store) {
				for i := range 3 {
					time.Sleep(time.Millisecond)
					assert.Equal(t, 5-i, take(t, rival, later).Remaining)
				}
			})
			time.Sleep(time.Microsecond) // a bucket keeps back a tick
			assert.Equal(t, 7, admitted(t, s, later, 10))
		})
	})
}

func TestLateRefundCreatesNoTokens(t *testing.T) {
	t.Parallel()
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		synctest.Test(t, func(t *testing.T) {
			c := claim(a, "k", 10, time.Second)
			s := lostRace(t, c, func(rival *redislimit.Store) {
				time.Sleep(time.Second)
				assert.Equal(t, 10, admitted(t, rival, c, 10))
			})
			assert.False(t, take(t, s, c).Allowed)
		})
	})
}

// Each count is charged at its own time, and must still start with the others and be refundable.
func TestClaimsThatAreBookedApartStartTogetherAndAreRefunded(t *testing.T) {
	t.Parallel()
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		synctest.Test(t, func(t *testing.T) {
			f := newFake(t)
			s := newStore(t, opaque{f.client()}, redislimit.Config{})
			f.delay.Store(int64(2 * time.Millisecond))
			store, cs := reserve.Of(s).Store, []sluice.Claim{claim(a, "spent", 1, time.Minute), claim(a, "free", 1, time.Second)}
			take(t, s, cs[0])
			ds := make([]sluice.Decision, 2)
			booked, err := limit.Decide(bg, store, limit.Mode{MaxWait: time.Hour, Refundable: true}, cs, ds)
			require.NoError(t, err)
			require.True(t, ds[0].Allowed)
			assert.InDelta(t, 60, booked.Wait.Seconds(), 0.02)
			assert.InDelta(t, 61, peek(t, s, cs[1]).ResetAfter.Seconds(), 0.02, "it is charged for when the call starts")

			for i, c := range cs {
				require.NoError(t, limit.Refund(bg, store, c, booked.StartOf(i)))
			}
			assert.InDelta(t, 60, peek(t, s, cs[0]).ResetAfter.Seconds(), 0.03)
			assert.LessOrEqual(t, peek(t, s, cs[1]).ResetAfter, time.Minute)
		})
	})
}
