package redislimit_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/redislimit"
)

func TestRekeyMovesCounts(t *testing.T) {
	t.Parallel()
	a, b, cluster, hosted := redistest.StartTCP(t), redistest.StartTCP(t), redistest.StartCluster(t), redistest.StartHosted(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}})
	defer ring.Close()
	for client, servers := range map[redis.UniversalClient][]*redistest.Server{ring: {a, b}, cluster.Client(): cluster, hosted.Client(): {hosted}} {
		cfg := redislimit.Config{Prefix: `a[*]\:`, Timeout: patient}
		s, r := newStore(t, client, cfg), newReplica(t, client, redislimit.ReplicaConfig{Config: cfg, Replicas: 1})
		for _, a := range storetest.Algorithms() {
			admitted(t, r, claim(a, "old:secret", 100, long), 3)
			for key, n := range map[string]int{"old:fuller": 5, "new}fuller": 2, "old:emptier": 1, "new}emptier": 4, "old:kept": 6, "other": 7} {
				admitted(t, s, claim(a, key, 100, long), n)
			}
		}
		r.Close()

		for _, want := range []int{3 * 4, 0} {
			moved, err := redislimit.Rekey(bg, client, cfg.Prefix, func(key string) (string, bool) {
				if rest, ok := strings.CutPrefix(key, "old:"); ok {
					return "new}" + rest, rest == "kept"
				}
				return "", false
			})
			require.NoError(t, err)
			assert.Equal(t, want, moved)
		}
		eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
			for key, used := range map[string]int{"new}secret": 3, "new}fuller": 5, "new}emptier": 4, "new}kept": 6, "old:kept": 6, "other": 7, "old:emptier": 0} {
				assert.Equal(t, 100-used, remaining(t, s, claim(a, key, 100, long)), key)
			}
		})
		for _, server := range servers {
			for _, name := range server.Admin.Keys(bg, "*").Val() {
				assert.NotContains(t, name, "secret", "nor in a receipt")
				assert.Positive(t, server.Admin.PTTL(bg, name).Val(), name)
			}
		}
	}
}
