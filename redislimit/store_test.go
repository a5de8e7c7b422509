package redislimit_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/redislimit"
)

// runContract runs the contract on the real clock, each test under its own prefix.
func runContract(t *testing.T, client redis.UniversalClient) {
	var stores atomic.Int32
	storetest.Run(t, storetest.Subject{Tick: time.Microsecond, RealClock: true, New: func(t *testing.T) sluice.Store {
		return newStore(t, client, redislimit.Config{Prefix: fmt.Sprint("sluice:", stores.Add(1), ":"), Timeout: patient})
	}})
}

func TestContractOnAFakeClock(t *testing.T) {
	t.Parallel()
	storetest.Run(t, storetest.Subject{Tick: time.Microsecond, New: func(t *testing.T) sluice.Store {
		return newStore(t, newFake(t).client(), redislimit.Config{})
	}})
}

func TestContractOnAServer(t *testing.T) {
	t.Parallel()
	runContract(t, redistest.Start(t).Client())
}

func TestBadSettingsAreErrors(t *testing.T) {
	t.Parallel()
	client := newFake(t).client()
	for field, cfg := range map[string]redislimit.Config{"Timeout": {Timeout: -1}, "Prefix": {Prefix: "a{}"}} {
		_, err := redislimit.New(client, cfg)
		assertInvalid(t, err, field)
		_, err = redislimit.NewReplica(client, redislimit.ReplicaConfig{Config: cfg, Replicas: 1})
		assertInvalid(t, err, field)
	}
	for _, missing := range []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil), (*redis.Ring)(nil)} {
		_, err := redislimit.New(missing, redislimit.Config{})
		assertInvalid(t, err, "client")
	}
	for field, cfgs := range map[string][]redislimit.ReplicaConfig{
		"Replicas":  {{}, {Replicas: -1}},
		"SyncEvery": {{Replicas: 1, SyncEvery: -1}},
		"Slack":     {{Replicas: 1, Slack: -0.1}, {Replicas: 1, Slack: 1.1}, {Replicas: 1, Slack: math.NaN()}},
	} {
		for _, cfg := range cfgs {
			_, err := redislimit.NewReplica(client, cfg)
			assertInvalid(t, err, field)
		}
	}

	s := newStore(t, client, redislimit.Config{})
	_, err := s.Take(bg, claim(sluice.SlidingLog, "k", 1, math.MaxInt64))
	assertInvalid(t, err, "Rate")
	if math.MaxInt > math.MaxInt32 {
		_, err = s.Take(bg, claim(sluice.TokenBucket, "k", math.MaxInt, time.Second))
		assertInvalid(t, err, "Burst")
	}
}

func assertInvalid(t *testing.T, err error, field string) {
	t.Helper()
	require.ErrorIs(t, err, sluice.ErrInvalid)
	assert.ErrorContains(t, err, field)
}

func TestEveryKeyExpires(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redislimit.Config{Timeout: patient})
	for _, a := range storetest.Algorithms() {
		assert.True(t, take(t, s, claim(a, "k", 5000, 20*time.Millisecond)).Allowed)
		assert.True(t, take(t, s, claim(a, "tiny", 1, time.Nanosecond)).Allowed)
	}
	assert.True(t, take(t, s, claim(sluice.TokenBucket, "fast", 5000, time.Second)).Allowed)
	redistest.Await(t, "the keys to expire", func() bool { return len(server.Admin.Keys(bg, "*").Val()) == 0 })
}

func TestForeignValueFailsOnlyItsOwnCalls(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t)
		s := newStore(t, f.client(), redislimit.Config{})
		f.delay.Store(int64(time.Millisecond))
		f.HSet("sluice:v1:tb:{hash}", "a", "b")
		require.NoError(t, f.Set("sluice:v1:tb:{text}", "hello"))
		require.NoError(t, f.Set("sluice:v1:tb:{json}", `[1,2,3,{},5]`))
		together([]string{"first", "hash", "hash", "good", "text", "json", "last"}, func(key string) {
			d, err := s.Take(bg, claim(sluice.TokenBucket, key, 1, time.Hour))
			if f.TTL("sluice:v1:tb:{"+key+"}") > 0 {
				assert.True(t, d.Allowed, "%s: %v", key, err)
			} else {
				assert.ErrorContains(t, err, "{"+key+"}")
			}
		})
		f.CheckGet(t, "sluice:v1:tb:{text}", "hello")
		assert.Equal(t, sluice.Stats{Admitted: 3, Failed: 4}, s.Stats())
	})
}

func TestLogKeepsOnlyLiveMarks(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t)
		s := newStore(t, f.client(), redislimit.Config{})
		for range 30 {
			take(t, s, claim(sluice.SlidingLog, "k", 100, 10*time.Second))
			time.Sleep(time.Second)
		}
		marks, err := f.ZMembers(f.Keys()[0])
		require.NoError(t, err)
		assert.Len(t, marks, 10)
	})
}

func TestForeignValuesOfEveryKindAreNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redislimit.Config{Timeout: patient})
	foreign := [][]any{{"SET", "hello"}, {"SET", "[1,2,3]"}, {"SET", "[1,,2]"}, {"SET", ""}, {"HSET", "a", "b"}, {"ZADD", 1, "ada"}}
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		c := claim(a, "k", 10, long)
		server.Do("FLUSHALL")
		book(t, s, calls(c, 1))
		for _, key := range append(server.Admin.Keys(bg, "*").Val(), "sluice:v1:pause:{k}", "sluice:v1:line:{k}") {
			for _, command := range foreign {
				server.Do("FLUSHALL")
				server.Do(slices.Insert(slices.Clone(command), 1, any(key))...)
				before := server.Do("DUMP", key).Val()
				require.ErrorContains(t, reserve.Of(s).Store.Reserve(bg, calls(c, 1), new(reserve.Reply)), strconv.Quote(key), command)
				assert.EqualValues(t, 1, server.Do("DBSIZE").Val(), "nothing is charged")

				_, err := s.Take(bg, c)
				if strings.HasSuffix(key, ":notes") || !strings.Contains(key, "0:{k}") && !strings.Contains(key, ":tb:") {
					require.NoError(t, err, "a Take reads only its count")
				} else {
					require.ErrorContains(t, err, strconv.Quote(key), command)
				}
				assert.Equal(t, before, server.Do("DUMP", key).Val(), command)
			}
		}
	})
}

// A batch is served by two short cuts and the general path, each from where the last left off.
func TestEveryKindOfRequestInOneBatch(t *testing.T) {
	bubble(t, time.Millisecond, func(t *testing.T, f *fake, s *redislimit.Store) {
		var cs []sluice.Claim
		for _, a := range storetest.Algorithms() {
			cs = append(cs, claim(a, "k", 4, long), claim(a, "other", 100, long))
		}
		var admitted [8]atomic.Int32
		together(upTo(24), func(i int) {
			c := cs[i%8]
			switch i / 8 {
			case 0:
				admitted[i%8].Add(int32(len(book(t, s, calls(c, 3)).Starts)))
			default:
				if take(t, s, c).Allowed {
					admitted[i%8].Add(1)
				}
			}
		})
		assert.LessOrEqual(t, f.roundTrips.Load(), int64(3))
		for i, c := range cs {
			want := min(c.Limit.Rate.N, 5)
			assert.EqualValues(t, want, admitted[i].Load(), c)
			assert.Equal(t, c.Limit.Rate.N-want, remaining(t, s, c), c)
		}
	})
}
