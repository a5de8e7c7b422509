// Package rediscpu asks a Redis server how much work it has done.
package rediscpu

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/bench/internal/kit"
)

// Used returns the server's user and system time so far.
func Used(client *redis.Client) time.Duration {
	cpu := kit.Must(client.InfoMap(context.Background(), "cpu").Result())["CPU"]
	return kit.Must(time.ParseDuration(cpu["used_cpu_user"] + "s" + cpu["used_cpu_sys"] + "s"))
}
