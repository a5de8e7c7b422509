package redislimit_test

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/redislimit"
)

func TestReplicasBehindASlowLinkThatIsCut(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := server.Proxy(80 * time.Millisecond)
	cfg := redislimit.Config{Timeout: 500 * time.Millisecond}
	store := newStore(t, server.Client(), redislimit.Config{Timeout: patient})
	var replicas []*redislimit.Replica
	for range 3 {
		replicas = append(replicas, newReplica(t, proxy.Client(), redislimit.ReplicaConfig{Config: cfg, Replicas: 3}))
	}
	// drain takes from a key of each algorithm until each has admitted want.
	drain := func(key string, want int) (total map[sluice.Algorithm]int) {
		total = map[sluice.Algorithm]int{}
		redistest.Await(t, "the quota of "+key, func() bool {
			done := true
			for _, a := range storetest.Algorithms() {
				for _, r := range replicas {
					total[a] += admitted(t, r, claim(a, key, 120, long), 50)
				}
				done = done && total[a] >= want
			}
			return done
		})
		return total
	}

	for a, total := range drain("linked", 120) {
		assert.LessOrEqual(t, total, 120+3*12, a)
	}

	proxy.Cut.Store(true)
	for a, total := range drain("cut", 120) {
		assert.Equal(t, 120, total, "%v: a third each", a)
	}
	took := timed(func() {
		for _, a := range storetest.Algorithms() {
			for i, r := range replicas {
				assert.Equal(t, 10+i, admitted(t, r, claim(a, "part", 120, long), 10+i))
			}
		}
	})
	assert.Less(t, took, tolerable, "decisions stay local")

	proxy.Cut.Store(false)
	for _, a := range storetest.Algorithms() {
		for key, want := range map[string]int{"linked": 0, "cut": 0, "part": 120 - 33} {
			c := claim(a, key, 120, long)
			for _, s := range []sluice.Store{store, replicas[0], replicas[1], replicas[2]} {
				redistest.Await(t, "the counts to agree on "+key, func() bool { return remaining(t, s, c) == want })
			}
		}
	}
}

func TestReplicaAdmitsClaimsBackToBackPastItsSlack(t *testing.T) {
	t.Parallel()
	cfg := redislimit.ReplicaConfig{Config: redislimit.Config{Timeout: patient}, Replicas: 3}
	r := newReplica(t, redistest.Start(t).Client(), cfg)
	for _, l := range []sluice.Limit{
		{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(10), Burst: 20},
		{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(60)},
	} {
		assert.Equal(t, 20, admitted(t, r, sluice.Claim{Key: "k", Limit: l}, 20), l)
	}
}

func TestReplicaSettlesManyKeys(t *testing.T) {
	t.Parallel()
	server, cfg := redistest.Start(t), redislimit.Config{Timeout: patient}
	r := newReplica(t, server.Client(), redislimit.ReplicaConfig{Config: cfg, Replicas: 3})
	for i := range 5000 {
		take(t, r, claim(sluice.TokenBucket, strconv.Itoa(i), 10, long))
	}
	r.Close()
	assert.EqualValues(t, 5000, server.Do("DBSIZE").Val())
	assert.Contains(t, server.Admin.Info(bg, "keyspace").Val(), "expires=5000")
}

func TestReplicaTotalsOutliveLuasNumbers(t *testing.T) {
	t.Parallel()
	server, cfg := redistest.Start(t), redislimit.Config{Timeout: patient}
	r := newReplica(t, server.Client(), redislimit.ReplicaConfig{Config: cfg, Replicas: 1, SyncEvery: time.Millisecond})
	c := claim(sluice.TokenBucket, "bytes", min(math.MaxInt, 999_999_999_999_999), time.Millisecond)
	c.N = c.Limit.Burst
	redistest.Await(t, "20 claims", func() bool { take(t, r, c); return r.Stats().Admitted == 20 })
	redistest.Await(t, "nothing to be owed", func() bool { return remaining(t, r, c) == c.N })
}
