package redislimit

import "fmt"

// Source returns the script.
func Source() string { return preludeLua + bucketLua + windowLua + logLua + mainLua }

// UseClockKey makes the script read the time in microseconds from a key, and set
// no expiry, so that a real server can play a history of days in a moment.
func (s *Store) UseClockKey(key string) {
	s.link.script = newScript(fmt.Sprintf(`
		local real = redis.call
		local redis = {call = function(command, key, ...)
			if command == 'TIME' then return {0, real('GET', %q)} end
			if command == 'SET' then return real(command, key, (...)) end
			if command ~= 'PEXPIRE' then return real(command, key, ...) end
		end}
	`, key) + s.link.script.source)
}

// Accounts returns the number of counts that r remembers.
func (r *Replica) Accounts() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.accounts)
}
