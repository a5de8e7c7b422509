package redislimit_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"hash/crc32"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/redislimit"
)

// These tests are of what may stand between a program and its Redis: a DNS name, a proxy, a password and TLS.

func newQuota(t *testing.T, s sluice.Store, key, limits string) *quota.Quota {
	t.Helper()
	return quotatest.New(t, quota.Config{Store: s, Key: key, Limits: quota.MustParse(limits)})
}

// wait makes one call on a Quota.
func wait(q *quota.Quota) error {
	ctx, cancel := context.WithTimeout(bg, patient)
	defer cancel()
	return q.Do(ctx, nil, func(context.Context) error { return nil })
}

// The old master keeps its connections, and go-redis dials again only if it sees READONLY.
func TestFailoverBehindADNSName(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{"1000/s burst 1000", "1000/s fixed-window", "1000/hour", "1000/s sliding-log"} {
		old, promoted := redistest.StartTCP(t), redistest.StartTCP(t)
		var named atomic.Pointer[redistest.Server]
		named.Store(old)
		client := redis.NewClient(&redis.Options{Addr: old.Addr, Dialer: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("tcp", named.Load().Addr)
		}})
		defer client.Close()
		s := newStore(t, client, redislimit.Config{Timeout: patient})
		require.NoError(t, wait(newQuota(t, s, "k", limits)))
		old.Follow(promoted)
		named.Store(promoted)
		require.NoError(t, wait(newQuota(t, s, "k", limits)), limits)
		assert.Positive(t, promoted.Calls("eval"), limits)
	}
}

// router is a client's hook that sends each script to the shard of its first key, as Envoy does.
type router struct {
	shards []*redis.Client
}

func (router) DialHook(next redis.DialHook) redis.DialHook { return next }

func (router) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (r router) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if !strings.HasPrefix(cmd.Name(), "eval") {
			return next(ctx, cmd)
		}
		key := cmd.Args()[3].(string)
		return r.shards[int(crc32.ChecksumIEEE([]byte(key))>>8)%len(r.shards)].Process(ctx, cmd)
	}
}

func TestProxyThatRoutesByTheFirstKey(t *testing.T) {
	t.Parallel()
	servers := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
	var admitted atomic.Int32
	var wg sync.WaitGroup
	for range 2 {
		client := servers[0].Client()
		client.AddHook(router{[]*redis.Client{servers[0].Client(), servers[1].Client(), servers[2].Client()}})
		s := newStore(t, client, redislimit.Config{Timeout: patient})
		for g := range 32 {
			wg.Go(func() {
				for i := range 64 {
					if d, err := s.Take(bg, claim(sluice.TokenBucket, strconv.Itoa((g+i)%16), 20, long)); assert.NoError(t, err) && d.Allowed {
						admitted.Add(1)
					}
				}
			})
		}
	}
	wg.Wait()
	assert.EqualValues(t, 16*20, admitted.Load())
}

// assertDenied checks that waiters and Take are told the cause. Waiters would otherwise keep trying for a minute.
func assertDenied(t *testing.T, client redis.UniversalClient, cause string) {
	t.Helper()
	defer client.Close()
	s := newStore(t, client, redislimit.Config{})
	defer s.Close()
	for range 4 { // also once it has stopped sending
		err := wait(newQuota(t, s, "k", "10/s"))
		require.ErrorAs(t, err, new(*reserve.DeniedError))
		require.ErrorContains(t, err, cause)
	}
	redistest.Await(t, "Take to name the cause", func() bool { // on a busy machine, one may time out first
		_, err := s.Take(bg, claim(sluice.TokenBucket, "k", 5, long))
		return strings.Contains(err.Error(), cause)
	})
	redistest.Await(t, "a pipeline to name the cause", func() bool {
		_, err := s.TakeAll(bg, []sluice.Claim{claim(sluice.TokenBucket, "a", 5, long), claim(sluice.TokenBucket, "b", 5, long)})
		return strings.Contains(err.Error(), cause)
	})
}

func TestWrongPasswordFailsWaitersAtOnce(t *testing.T) {
	t.Parallel()
	server := redistest.StartHosted(t)
	server.Do("CONFIG", "SET", "requirepass", "secret")
	for password, cause := range map[string]string{"": "uthenticat", "wrong": "WRONGPASS"} {
		assertDenied(t, redis.NewClient(&redis.Options{Addr: server.Addr, Password: password}), cause)
		assertDenied(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{server.Addr}, Password: password}), cause)
	}
	server.Do("ACL", "SETUSER", "app", "on", ">secret", "~other:*", "+@all")
	assertDenied(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret"}), "NOPERM")
}

func TestBadCertificateFailsWaitersAtOnce(t *testing.T) {
	t.Parallel()
	server, trusting := redistest.StartTLSCluster(t)
	otherName := trusting.TLSConfig.Clone()
	otherName.ServerName = "redis.test"
	for _, config := range []*tls.Config{{RootCAs: x509.NewCertPool()}, otherName} {
		assertDenied(t, redis.NewClient(&redis.Options{Addr: server.Addr, TLSConfig: config}), "x509")
		assertDenied(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: trusting.Addrs, TLSConfig: config}), "x509")
	}
}

func TestDeadIdleConnectionsToAClusterOverTLSCostOneRound(t *testing.T) {
	t.Parallel()
	server, options := redistest.StartTLSCluster(t)
	client := redis.NewClusterClient(options)
	defer client.Close()
	s := newStore(t, client, redislimit.Config{Timeout: patient})
	// Claims on two keys go in a pipeline.
	cs := []sluice.Claim{claim(sluice.TokenBucket, "a", 1000, long), claim(sluice.TokenBucket, "b", 1000, long)}
	_, err := s.TakeAll(bg, cs)
	require.NoError(t, err)
	node, err := client.MasterForKey(bg, "a")
	require.NoError(t, err)

	for name, first := range map[string][]sluice.Claim{"a pipeline": cs, "a lone call": cs[:1]} {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				pipe := node.Pipeline()
				pipe.BLPop(bg, time.Minute, "gate")
				pipe.Ping(bg)
				_, err := pipe.Exec(bg)
				assert.NoError(t, err)
			})
		}
		redistest.Await(t, "eight connections", func() bool { return strings.Contains(server.Admin.Info(bg, "clients").Val(), "blocked_clients:8") })
		server.Do("RPUSH", "gate", 1, 2, 3, 4, 5, 6, 7, 8)
		wg.Wait()
		server.Do("CLIENT", "KILL", "TYPE", "normal")

		_, err = s.TakeAll(bg, first)
		require.Error(t, err, name)
		for range 20 {
			_, err = s.TakeAll(bg, cs)
			require.NoError(t, err, "after %s", name)
			take(t, s, cs[0])
		}
	}
}
