package redislimit_test

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

// brief is a Timeout for tests that wait for it. They allow a call to take
// tolerable, which is far more, but less than go-redis would take by itself.
const brief, tolerable = 100 * time.Millisecond, 2500 * time.Millisecond

// recovers waits until the store answers, without charging the claim.
func recovers(t *testing.T, s sluice.Store, c sluice.Claim) (remaining int) {
	t.Helper()
	redistest.Await(t, "the store to recover", func() bool {
		ds, err := s.TakeAll(bg, look(c))
		if err == nil {
			remaining = ds[0].Remaining
		}
		return err == nil
	})
	return remaining
}

// failsFast makes calls on a store whose server is down, and returns the first error.
func failsFast(t *testing.T, s sluice.Store, c sluice.Claim) (first error) {
	t.Helper()
	took := timed(func() {
		for range 200 {
			_, err := s.Take(bg, c)
			require.Error(t, err)
			first = cmp.Or(first, err)
		}
	})
	assert.Less(t, took, tolerable)
	return first
}

func TestFrozenServer(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, c := newStore(t, server.Client(), redislimit.Config{Timeout: brief}), claim(sluice.SlidingLog, "k", 500, long)
	recovers(t, s, c)
	server.Freeze()
	require.ErrorIs(t, failsFast(t, s, c), os.ErrDeadlineExceeded)

	fresh := newStore(t, server.Client(), redislimit.Config{Timeout: brief})
	require.ErrorIs(t, failsFast(t, fresh, c), os.ErrDeadlineExceeded)
	assert.Less(t, timed(fresh.Close), tolerable)

	server.Thaw()
	assert.GreaterOrEqual(t, recovers(t, s, c), 498, "only the calls that were sent may be charged")
}

func TestKilledAndRestartedServer(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, c := newStore(t, server.Client(), redislimit.Config{Timeout: brief}), claim(sluice.TokenBucket, "k", 5, long)
	recovers(t, s, c)
	server.Kill()
	require.Error(t, failsFast(t, s, c))
	server.Restart()
	assert.Equal(t, 5, recovers(t, s, c), "failed calls are not sent later")
}

func TestFlushedScript(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, c := newStore(t, server.Client(), redislimit.Config{Timeout: patient}), claim(sluice.SlidingLog, "k", 5, long)
	assert.Equal(t, 3, admitted(t, s, c, 3))
	server.Do("SCRIPT", "FLUSH")
	assert.Equal(t, 2, admitted(t, s, c, 3))
}

func TestLostReplyIsChargedOnce(t *testing.T) {
	t.Parallel()
	proxy := redistest.Start(t).Proxy(0)
	s := newStore(t, proxy.Client(), redislimit.Config{Timeout: patient})
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		c := claim(a, "k", 10, long)
		take(t, s, c)
		proxy.LoseReplies.Store(1)
		_, err := s.Take(bg, c)
		require.Error(t, err)
		assert.Equal(t, 7, take(t, s, c).Remaining)
	})
}

func TestOutOfMemoryChargesNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redislimit.Config{Timeout: patient})
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		c, spent := claim(a, "k", 10, long), claim(a, "spent", 1, long)
		take(t, s, c)
		take(t, s, spent)
		server.Do("CONFIG", "SET", "maxmemory", "1")
		for range 3 {
			_, err := s.TakeAll(bg, []sluice.Claim{c, claim(sluice.TokenBucket, "other", 10, long)})
			require.ErrorContains(t, err, "OOM")
		}
		assert.False(t, take(t, s, spent).Allowed, "a refusal needs no memory")
		server.Do("CONFIG", "SET", "maxmemory", "0")
		assert.Equal(t, 8, take(t, s, c).Remaining)
	})
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	master, standby, client := redistest.StartSentinel(t)
	s, c := newStore(t, client, redislimit.Config{Timeout: time.Second}), claim(sluice.SlidingWindow, "k", 5, long)
	recovers(t, s, c)
	assert.Equal(t, 3, admitted(t, s, c, 3))
	redistest.Await(t, "replication", func() bool {
		keys := master.Admin.Keys(bg, "sluice:*").Val()
		return standby.Admin.Get(bg, keys[0]).Val() == master.Admin.Get(bg, keys[0]).Val()
	})
	master.Kill()
	assert.Equal(t, 2, recovers(t, s, c))
	assert.Equal(t, 2, admitted(t, s, c, 3))
}

func TestCancelsAndCloseUnderLoad(t *testing.T) {
	t.Parallel()
	server, cfg := redistest.Start(t), redislimit.Config{Timeout: patient}
	observer := newStore(t, server.Client(), cfg)
	for key, s := range map[string]interface {
		sluice.Store
		Stats() sluice.Stats
		Close()
	}{
		"store":   newStore(t, server.Client(), cfg),
		"replica": newReplica(t, server.Client(), redislimit.ReplicaConfig{Config: cfg, Replicas: 1, SyncEvery: time.Millisecond}),
	} {
		const quota = 1_000_000_000
		c := claim(sluice.SlidingWindow, key, quota, long)
		var granted, unanswered atomic.Int64
		stop := hammer(32, func(g int) {
			ctx, cancel := context.WithTimeout(bg, time.Duration(g)*20*time.Microsecond)
			defer cancel()
			if g%4 == 0 {
				ctx = bg
			}
			if d, err := s.Take(ctx, c); err != nil {
				unanswered.Add(1)
				assert.True(t, errors.Is(err, sluice.ErrClosed) || errors.Is(err, ctx.Err()), err)
			} else if d.Allowed {
				granted.Add(1)
			}
			runtime.Gosched()
		})
		redistest.Await(t, "calls", func() bool { return granted.Load() > 2000 })
		s.Close()
		stop()
		assert.EqualValues(t, granted.Load(), s.Stats().Admitted, key)
		charged := int64(quota - remaining(t, observer, c))
		assert.GreaterOrEqual(t, charged, granted.Load(), key)
		assert.LessOrEqual(t, charged, granted.Load()+unanswered.Load(), key)
	}
}

// A new connection takes several round trips, which together outlast the Timeout.
func TestSlowHandshakeIsGotThrough(t *testing.T) {
	t.Parallel()
	s := newStore(t, redistest.Start(t).Proxy(150*time.Millisecond).Client(), redislimit.Config{})
	assert.Equal(t, 5, recovers(t, s, claim(sluice.TokenBucket, "k", 5, long)))
}

// A slow dial leaves less time for the reply.
func TestLoneCallersTimeoutCoversEveryStep(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f, c := newFake(t), claim(sluice.TokenBucket, "k", 5, long)
		client := redis.NewClient(&redis.Options{
			Addr: "127.0.0.1:0",
			Dialer: func(context.Context, string, string) (net.Conn, error) {
				if !f.hung.Load() {
					return f.Dial()
				}
				time.Sleep(200 * time.Millisecond)
				silent, _ := net.Pipe()
				return silent, nil
			},
			ConnMaxIdleTime: time.Minute,
		})
		defer client.Close()
		s := newStore(t, client, redislimit.Config{})
		take(t, s, c)
		time.Sleep(time.Hour)
		f.hung.Store(true)
		assert.Equal(t, 250*time.Millisecond, timed(func() {
			_, err := s.Take(bg, c)
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}))
		assert.False(t, client.Options().ContextTimeoutEnabled, "the client stays the caller's")
	})
}

func TestMiddlewareKeepsLimitingWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, c := newStore(t, server.Client(), redislimit.Config{Timeout: brief}), claim(sluice.SlidingLog, "", 5, long)
	var failures atomic.Int32
	m, err := httplimit.New(httplimit.Config{
		Store:   s,
		Rules:   []httplimit.Rule{{Name: "all", Limit: c.Limit}},
		OnError: func(error) { failures.Add(1) },
	})
	require.NoError(t, err)
	defer m.Close()
	handler := m.Wrap(http.NotFoundHandler())
	serve := func(peer string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = peer + ":1234"
		handler.ServeHTTP(w, r)
		return w.Code
	}

	recovers(t, s, c)
	server.Freeze()
	codes := map[int]int{}
	took := timed(func() {
		for range 200 {
			codes[serve("192.0.2.1")]++
		}
	})
	assert.Equal(t, map[int]int{http.StatusNotFound: 5, http.StatusTooManyRequests: 195}, codes)
	assert.Less(t, took, tolerable)
	assert.Positive(t, failures.Load())

	server.Thaw()
	redistest.Await(t, "the middleware to use Redis again", func() bool {
		serve("192.0.2.2")
		return s.Stats().Admitted > 0
	})
}
