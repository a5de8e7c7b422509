package redistest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// Cluster is three masters that share the slots evenly.
type Cluster []*Server

// StartCluster runs a Cluster and waits until it is whole.
func StartCluster(tb testing.TB) Cluster {
	tb.Helper()
	return startCluster(tb, 3)
}

// StartHosted runs a Cluster of one node. Like a hosted service, it serves a plain
// client, yet refuses a script whose keys are in different slots.
func StartHosted(tb testing.TB) *Server {
	tb.Helper()
	return startCluster(tb, 1)[0]
}

func startCluster(tb testing.TB, nodes int) Cluster {
	tb.Helper()
	var c Cluster
	for i := range nodes {
		s := startNode(tb)
		s.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		s.Do("CLUSTER", "ADDSLOTSRANGE", i*slots/nodes, (i+1)*slots/nodes-1)
		c.meet(s)
		c = append(c, s)
	}
	for _, s := range c {
		s.awaitReply("cluster_state:ok", "CLUSTER", "INFO")
	}
	return c
}

func startNode(tb testing.TB) *Server {
	tb.Helper()
	return StartTCP(tb, "--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0")
}

func (c Cluster) meet(s *Server) {
	bus := s.Admin.ConfigGet(context.Background(), "cluster-port").Val()["cluster-port"]
	host, port := s.hostPort()
	for _, other := range c {
		other.Do("CLUSTER", "MEET", host, port, bus)
	}
}

// AddStandby runs a node that replicates master, and waits until it has caught up.
func (c Cluster) AddStandby(master *Server) *Server {
	s, id := startNode(master.tb), fmt.Sprint(master.Do("CLUSTER", "MYID").Val())
	c.meet(s)
	s.awaitReply(id, "CLUSTER", "NODES")
	s.Do("CLUSTER", "REPLICATE", id)
	s.awaitReply("master_link_status:up", "INFO", "replication")
	s.awaitReply("cluster_state:ok", "CLUSTER", "INFO")
	return s
}

// Client returns a client with default options, which is closed with the test.
func (c Cluster) Client() *redis.ClusterClient {
	return closeLater(c[0].tb, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c[0].Addr}}))
}

// Owner returns the node that holds a key.
func (c Cluster) Owner(key string) *Server {
	for _, s := range c {
		if s.Admin.Exists(context.Background(), key).Val() == 1 {
			return s
		}
	}
	c[0].tb.Fatalf("no node holds %q", key)
	return nil
}

// MoveSlot moves a key's slot to another node, and calls between after each step.
func (c Cluster) MoveSlot(key string, between func()) {
	from, to := c.Owner(key), c[0]
	if to == from {
		to = c[1]
	}
	slot := from.Do("CLUSTER", "KEYSLOT", key).Val()
	fromID, toID := from.Do("CLUSTER", "MYID").Val(), to.Do("CLUSTER", "MYID").Val()
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", fromID)
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", toID)
	between()
	host, port := to.hostPort()
	for _, key := range from.Do("CLUSTER", "GETKEYSINSLOT", slot, 1000).Val().([]any) {
		from.Do("MIGRATE", host, port, key, 0, 5000)
		between()
	}
	to.Do("CLUSTER", "SETSLOT", slot, "NODE", toID)
	from.Do("CLUSTER", "SETSLOT", slot, "NODE", toID)
	between()
}

// StartSentinel runs a master, its standby and a Sentinel that watches them. It
// returns a client that follows the master, which is closed with the test.
func StartSentinel(tb testing.TB) (master, standby *Server, client *redis.Client) {
	tb.Helper()
	master = StartTCP(tb, "--repl-diskless-sync-delay", "0")
	host, port := master.hostPort()
	standby = StartTCP(tb, "--replicaof", host, port)
	standby.awaitReply("master_link_status:up", "INFO", "replication")

	sentinel := StartTCP(tb, "--sentinel")
	sentinel.Do("SENTINEL", "MONITOR", "main", host, port, 1)
	sentinel.Do("SENTINEL", "SET", "main", "down-after-milliseconds", 1000, "failover-timeout", 3000)
	sentinel.awaitReply("master-link-status:ok", "SENTINEL", "REPLICAS", "main")
	options := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}}
	return master, standby, closeLater(tb, redis.NewFailoverClient(options))
}

// Follow makes the server a read-only standby of master, as a failover does to the old master.
func (s *Server) Follow(master *Server) {
	host, port := master.hostPort()
	s.Do("REPLICAOF", host, port)
}

func (s *Server) hostPort() (host, port string) {
	host, port, err := net.SplitHostPort(s.Addr)
	must(s.tb, err)
	return host, port
}

func (s *Server) awaitReply(want string, command ...any) {
	s.tb.Helper()
	Await(s.tb, want, func() bool { return strings.Contains(fmt.Sprint(s.Do(command...).Val()), want) })
}
