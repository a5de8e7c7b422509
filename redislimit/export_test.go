package redislimit

import (
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/redislimit/internal/script"
)

// WithClockKey makes a script read the time in microseconds from a key, and set
// no expiry, so that a real server can play a history of days in a moment.
func WithClockKey(source, key string) string {
	return fmt.Sprintf(`
		local real = redis.call
		local redis = {pcall = redis.pcall, call = function(command, key, ...)
			if command == 'TIME' then return {0, real('GET', %q)} end
			if command == 'SET' and select(2, ...) == 'PX' then return real(command, key, (...)) end
			if command ~= 'PEXPIRE' then return real(command, key, ...) end
		end}
	`, key) + source
}

// NewWithSource returns a Store that runs another script.
func NewWithSource(client redis.UniversalClient, source string, timeout time.Duration) *Store {
	return newStore(script.NewClient(client, source, Config{}.prefix(), timeout))
}

// Accounts returns the number of counts that r remembers.
func (r *Replica) Accounts() int {
	free, total := r.local.Room()
	return total - free
}
