package redislimit

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/link"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// UseClockKey makes the script read the time in microseconds from a key, and set
// no expiry, so that a real server can play a history of days in a moment.
func (s *Store) UseClockKey(client redis.UniversalClient, key string) {
	s.link = link.New(client, fmt.Sprintf(`
		local real = redis.call
		local redis = {call = function(command, key, ...)
			if command == 'TIME' then return {0, real('GET', %q)} end
			if command == 'SET' and select(2, ...) == 'PX' then return real(command, key, (...)) end
			if command ~= 'PEXPIRE' then return real(command, key, ...) end
		end}
	`, key)+script.Source(), s.link.Timeout)
}

// Accounts returns the number of counts that r remembers.
func (r *Replica) Accounts() int {
	free, total := r.local.Room()
	return total - free
}

// TakeAndLeave is a Take whose caller has left. If it was charged, it returns the refund,
// for the test to make at a time of its choosing.
func (s *Store) TakeAndLeave(c sluice.Claim) (refund func()) {
	ctx := context.Background()
	ds, _ := script.Demands(ctx, nil, []sluice.Claim{c})
	r := s.request(ds, true, nil)
	if s.link.Call(ctx, r) != nil || !script.Fits(r) {
		return nil
	}
	return func() { s.link.Post(ctx, r.Undo(r)...) }
}
