package httplimit

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
)

// A client can invent keys until a Store in memory is full, which would lock every
// new client out. So the last tenth of the room is a reserve. Once it is reached,
// each rule may add a few more keys, and then counts new ones by address, which a
// client cannot invent. Thanks to those few, a rule that is not being flooded goes
// on as before, and a rule with one key stays global.

// space is a Store that holds its counts in this process.
type space struct {
	room func() (free, total int) // nil for any other Store
	peeker
}

type peeker interface {
	Peek(context.Context, sluice.Claim) (sluice.Decision, error)
}

func spaceOf(store sluice.Store) space {
	if p, ok := store.(peeker); ok {
		return space{reserve.Within(store).Room, p}
	}
	return space{}
}

// hasRoom reports whether a claim on a rule's key may go to the Store as it is.
func (m *Middleware) hasRoom(ctx context.Context, r *rule, c sluice.Claim) bool {
	s := &m.spaces.shared
	if m.shared == nil || m.failing.Load() {
		s = &m.spaces.local
	}
	if s.room == nil {
		return true
	}
	free, total := s.room()
	kept := (total + 9) / 10
	if r.Shadow { // it gives way first, since a trial must not change what other rules do
		free -= kept
	}
	if free > kept {
		return true
	}
	c.N = 1
	if d, err := s.Peek(ctx, c); err != nil || d.Remaining < c.Limit.Quota() {
		return true // the key is not new
	}
	few := 1 // enough for a rule with one key
	if free > kept/2 {
		few = max(kept/10, 1)
	}
	spared, report := r.shortage.spare(c.Key, few)
	if report {
		m.onError(fmt.Errorf("httplimit: rule %q counts new keys by address: %w: nearly all %d counts are in use", r.Name, sluice.ErrFull, total))
	}
	return spared
}

// shortage is what one rule has done since room ran short.
type shortage struct {
	mu             sync.Mutex
	seed           maphash.Seed
	spared         map[uint64]bool
	last, reported time.Time
}

// spare reports whether a new key is among the first few of this shortage, and if
// not, whether it is time to say so, which is once a minute.
func (s *shortage) spare(key string, few int) (spared, report bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Sub(s.last) > time.Minute { // the last shortage is over
		s.seed, s.spared = maphash.MakeSeed(), map[uint64]bool{}
	}
	s.last = now
	if id := maphash.String(s.seed, key); s.spared[id] || len(s.spared) < few {
		s.spared[id] = true
		return true, false
	}
	if now.Sub(s.reported) < time.Minute {
		return false, false
	}
	s.reported = now
	return false, true
}
