package redislimit_test

import (
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func TestPlainClientFindsOutThatKeysMayNotShareAScript(t *testing.T) {
	t.Parallel()
	server, cfg := redistest.StartHosted(t), redislimit.Config{Timeout: patient}
	t.Run("Contract", func(t *testing.T) { runContract(t, server.Client()) })

	t.Run("Callers", func(t *testing.T) {
		s := newStore(t, server.Client(), cfg)
		var wg sync.WaitGroup
		for i := range 800 {
			wg.Go(func() {
				_, err := s.Take(bg, claim(sluice.TokenBucket, strconv.Itoa(i%16), 40, long))
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		assert.Equal(t, sluice.Stats{Admitted: 16 * 40, Refused: 16 * 10}, s.Stats())
	})

	t.Run("FirstCallIsATakeAll", func(t *testing.T) {
		s, a, b := newStore(t, server.Client(), cfg), claim(sluice.SlidingLog, "a", 5, long), claim(sluice.FixedWindow, "b", 1, long)
		for _, want := range []bool{true, false} {
			ds, err := s.TakeAll(bg, []sluice.Claim{a, b})
			require.NoError(t, err)
			assert.Equal(t, want, ds[0].Allowed)
			assert.Equal(t, 4, ds[0].Remaining)
		}
	})

	t.Run("Replica", func(t *testing.T) {
		r, s := newReplica(t, server.Client(), redislimit.ReplicaConfig{Config: cfg, Replicas: 3}), newStore(t, server.Client(), cfg)
		for i := range 16 {
			take(t, r, claim(sluice.SlidingWindow, strconv.Itoa(i), 50, long))
		}
		r.Close()
		assert.Zero(t, r.Stats().Failed)
		for i := range 16 {
			assert.Equal(t, 49, remaining(t, s, claim(sluice.SlidingWindow, strconv.Itoa(i), 50, long)))
		}
	})
}

func TestDeadIdleConnectionsOverTLSCostOneCall(t *testing.T) {
	t.Parallel()
	server, options := redistest.StartTLS(t)
	options.PoolSize = 20
	for name, hangUp := range map[string]func(){
		"closed":    func() { server.Do("CLIENT", "KILL", "TYPE", "normal") },
		"restarted": func() { server.Kill(); server.Restart() },
	} {
		client := redis.NewClient(options)
		defer client.Close()
		s, c := newStore(t, client, redislimit.Config{Timeout: patient}), claim(sluice.TokenBucket, name, 1000, long)
		var conns []*redis.Conn
		for i := range 10 {
			conns = append(conns, client.Conn())
			require.NoError(t, conns[i].Ping(bg).Err())
		}
		for _, conn := range conns {
			conn.Close() // back to the pool
		}
		require.EqualValues(t, 10, client.PoolStats().IdleConns)
		hangUp()
		for range 300 {
			if _, err := s.Take(bg, c); err != nil {
				assert.NotContains(t, err.Error(), "not sent", name)
			}
		}
		assert.Equal(t, sluice.Stats{Admitted: 299, Failed: 1}, s.Stats(), name)
	}
}

func TestReplicaKeepsItsRateWhileItsSlotMoves(t *testing.T) {
	t.Parallel()
	cluster, cfg := redistest.StartCluster(t), redislimit.Config{Timeout: patient}
	c, s := claim(sluice.SlidingLog, "k", 10_000, long), newStore(t, cluster.Client(), cfg)
	r := newReplica(t, cluster.Client(), redislimit.ReplicaConfig{Config: cfg, Replicas: 3, Slack: 0.001})
	take(t, s, c)
	total := 1
	for range 2 { // without a receipt in Redis at first, and then with one
		cluster.MoveSlot("sluice:v1:sl:86400000000000000:{k}", func() {
			total += 50
			assert.Equal(t, 50, admitted(t, r, c, 50))
			redistest.Await(t, "an exchange", func() bool { return t.Failed() || remaining(t, s, c) == 10_000-total })
		})
	}
	assert.Zero(t, r.Stats().Failed)
}

// documentedACL returns the commands that docs/redis.md lists in the given rows of its
// table, as rules for ACL SETUSER.
func documentedACL(t *testing.T, rows ...string) []any {
	page, err := os.ReadFile("../docs/redis.md")
	require.NoError(t, err)
	rules := []any{"reset", "on", ">secret", "~sluice:*"}
	for _, row := range rows {
		line := regexp.MustCompile(`(?m)^\| ` + row + " \\| `(\\+.*)`").FindSubmatch(page)
		require.NotNil(t, line, row)
		for rule := range strings.FieldsSeq(strings.ReplaceAll(string(line[1]), `\|`, "|")) {
			rules = append(rules, rule)
		}
	}
	return append([]any{"ACL", "SETUSER", "app"}, rules...)
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, client redis.UniversalClient, servers []*redistest.Server, row string, meanwhile func(*redislimit.Store)) {
		defer client.Close()
		for _, server := range servers {
			server.Do(documentedACL(t, "Every client", row)...)
		}
		runContract(t, client)
		cfg := redislimit.Config{Timeout: patient}
		r := newReplica(t, client, redislimit.ReplicaConfig{Config: cfg, Replicas: 1})
		assert.Equal(t, 20, admitted(t, r, claim(sluice.TokenBucket, "k", 20, long), 20))
		meanwhile(newStore(t, client, cfg))
		for _, server := range servers {
			for _, denial := range server.Admin.ACLLog(bg, 100).Val() {
				// go-redis offers its name and asks for notices, and goes on if it may not.
				assert.Contains(t, denial.Object, "client", "denied")
			}
		}
	}
	t.Run("Database1", func(t *testing.T) {
		server := redistest.StartTCP(t)
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret", DB: 1})
		check(t, client, []*redistest.Server{server}, "A database other than 0", func(*redislimit.Store) {})
	})
	t.Run("Cluster", func(t *testing.T) {
		cluster := redistest.StartCluster(t)
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster[0].Addr}, Username: "app", Password: "secret"})
		check(t, client, cluster, "A Cluster client", func(s *redislimit.Store) {
			cluster.MoveSlot("sluice:v1:tb:{k}", func() { take(t, s, claim(sluice.TokenBucket, "k", 20, long)) })
		})
	})
	t.Run("Ring", func(t *testing.T) {
		a, b := redistest.StartTCP(t), redistest.StartTCP(t)
		a.Do(documentedACL(t, "A Ring")...) // the heartbeat starts at once
		b.Do(documentedACL(t, "A Ring")...)
		ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}, Username: "app", Password: "secret", HeartbeatFrequency: 50 * time.Millisecond})
		check(t, ring, []*redistest.Server{a, b}, "A Ring", func(*redislimit.Store) { time.Sleep(300 * time.Millisecond) })
	})
}

func TestDeniedCommandNamesTheACL(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redislimit.Config{Timeout: patient})
	for _, command := range []string{"get", "set", "time"} {
		server.Do("ACL", "SETUSER", "default", "+@all", "-"+command)
		_, err := s.Take(bg, claim(sluice.TokenBucket, "k", 5, long))
		assert.ErrorContains(t, err, "ACL", command)
	}
}

// keyOn returns a claim on which one token has been taken, and that lives on a server.
func keyOn(t *testing.T, s *redislimit.Store, server *redistest.Server) sluice.Claim {
	for i := 0; ; i++ {
		c := claim(sluice.TokenBucket, server.Addr+strconv.Itoa(i), 5, long)
		recovers(t, s, c)
		if take(t, s, c); server.Admin.Exists(bg, "sluice:v1:tb:{"+c.Key+"}").Val() == 1 {
			return c
		}
	}
}

func TestRingThatLosesAShardStartsItsCountsAfresh(t *testing.T) {
	t.Parallel()
	a, b := redistest.StartTCP(t), redistest.StartTCP(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}, DialerRetries: 1, MaxRetries: -1})
	defer ring.Close()
	s := newStore(t, ring, redislimit.Config{Timeout: time.Second})
	lost, kept := keyOn(t, s, a), keyOn(t, s, b)
	a.Kill()
	_, err := s.Take(bg, lost)
	require.Error(t, err)
	assert.Equal(t, 5, recovers(t, s, lost))
	assert.Equal(t, 4, recovers(t, s, kept))
}

func TestClusterThatLosesAMasterWithNoReplica(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	s := newStore(t, cluster.Client(), redislimit.Config{Timeout: time.Second})
	lost, kept := keyOn(t, s, cluster[2]), keyOn(t, s, cluster[0])
	cluster[2].Kill()
	assert.Equal(t, 4, recovers(t, s, kept), "until the Cluster notices")

	configure := func(setting, value string) {
		cluster[0].Do("CONFIG", "SET", setting, value)
		cluster[1].Do("CONFIG", "SET", setting, value)
	}
	configure("cluster-node-timeout", "1000")
	redistest.Await(t, "CLUSTERDOWN", func() bool {
		_, err := s.Peek(bg, kept)
		return redis.HasErrorPrefix(errors.Unwrap(err), "CLUSTERDOWN")
	})
	configure("cluster-require-full-coverage", "no")
	assert.Equal(t, 4, recovers(t, s, kept))
	_, err := s.Take(bg, lost)
	require.Error(t, err)
}
