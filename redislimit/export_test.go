package redislimit

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/redislimit/internal/script"
)

// NewWithSource returns a Store that runs another script.
func NewWithSource(client redis.UniversalClient, source string, timeout time.Duration) *Store {
	return newStore(script.NewClient(client, source, Config{}.prefix(), timeout))
}

// Accounts returns the number of counts that r remembers.
func (r *Replica) Accounts() int {
	free, total := r.local.Room()
	return total - free
}
