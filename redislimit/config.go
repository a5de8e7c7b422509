package redislimit

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/check"
)

// Config holds the settings of a [Store].
type Config struct {
	// Prefix begins every key in Redis; "" means "sluice:". Stores and Replicas
	// with the same Prefix share their counts.
	Prefix string
	// Timeout is the longest that a call waits for Redis; 0 means 250 ms.
	Timeout time.Duration
}

func (c Config) prefix() string         { return cmp.Or(c.Prefix, "sluice:") }
func (c Config) timeout() time.Duration { return cmp.Or(c.Timeout, 250*time.Millisecond) }

func (c Config) validate(client redis.UniversalClient) error {
	if client == nil {
		return check.Invalid("client", "nil")
	}
	if strings.Contains(c.Prefix, "{}") {
		return check.Invalid("Prefix", fmt.Sprintf("%.40q holds an empty hash tag", c.Prefix))
	}
	return cmp.Or(check.NotNilPointer("client", client), check.NotNegative("Timeout", c.Timeout))
}

// ReplicaConfig holds the settings of a [Replica].
type ReplicaConfig struct {
	Config // its Timeout bounds an exchange

	// SyncEvery is the time between exchanges with Redis; 0 means 100 ms. They come
	// up to ten times as often while claims wait for Slack, and for a busy limit whose
	// whole quota comes back in less than twenty times this.
	SyncEvery time.Duration
	// Slack is the part of a limit that a Replica may admit ahead of Redis, from 0
	// to 1; 0 means a tenth. The limit is Rate.N, or for a token bucket the greater
	// of its Burst and a second of its rate. One claim is always within the Slack.
	Slack float64
	// Replicas is how many share the limits. It is required.
	Replicas int
}

func (c ReplicaConfig) validate() error {
	if inRange := c.Slack >= 0 && c.Slack <= 1; !inRange { // NaN is not
		return check.Invalid("Slack", fmt.Sprintf("%v, want 0 to 1", c.Slack))
	}
	return cmp.Or(
		check.Range("SyncEvery", c.SyncEvery, 0, 365*24*time.Hour),
		check.Range("Replicas", c.Replicas, 1, 1<<20),
	)
}
