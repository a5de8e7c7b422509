package memstore

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

// Reserve implements reserve.Store. It finds the request's counts, and leaves the decision to limit.Reserve.
func (s *Store) Reserve(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// The ids are those of the counts, and then of the pauses.
	ids := make([]id, 0, 8)
	for i := range req.Limits {
		ids = append(ids, s.countID(&req.Limits[i]))
	}
	for _, scope := range req.Waiter.Scopes {
		ids = append(ids, s.nameID(scope.Key, scope.Name))
	}
	shards, now := s.lockAll(ids, make([]uint16, 0, 8))
	err := s.reserve(now, req, ids, reply)
	s.unlockAll(shards, now)
	return err
}

// lockAll locks the shards of the ids, and appends them to an empty slice. It returns the time to decide at.
func (s *Store) lockAll(ids []id, shards []uint16) ([]uint16, time.Duration) {
	for _, k := range ids {
		shards = append(shards, k.shard)
	}
	slices.Sort(shards) // so that two requests cannot each hold a lock that the other needs
	shards = slices.Compact(shards)
	now := s.clock.Now()
	for _, i := range shards {
		now = s.shards[i].lock(now)
	}
	return shards, now
}

func (s *Store) unlockAll(shards []uint16, now time.Duration) {
	for _, i := range shards {
		s.shards[i].now = now
		s.shards[i].mu.Unlock()
	}
}

// reserve is Reserve with the shards locked.
func (s *Store) reserve(now time.Duration, req *reserve.Request, ids []id, reply *reserve.Reply) error {
	if s.closed.Load() {
		return sluice.ErrClosed
	}
	countIDs, pauseIDs := ids[:len(req.Limits)], ids[len(req.Limits):]
	added := s.addMissing(now, req, countIDs)
	accounts, pauses := make([]limit.Account, 0, 8), make([]time.Duration, 0, 4)
	for i, k := range countIDs {
		accounts = append(accounts, s.shards[k.shard].account(k, req.Limits[i].Algorithm, !req.Plain()))
	}
	for _, k := range pauseIDs {
		pauses = append(pauses, s.shards[k.shard].pausedUntil(k))
	}

	// With no room for new counts the request may still be refused, or give something back.
	full := added > 0 && s.keys.Add(added) > s.maxKeys
	judged := *req
	judged.Peek = req.Peek || full
	limit.Reserve(now, &judged, accounts, pauses, reply)

	if req.Waiter.Pause > 0 {
		sh := &s.shards[pauseIDs[0].shard]
		sh.pause(pauseIDs[0], pauses[0])
		s.sweepBy(sh, pauses[0], now)
	}
	s.tidy(now, req, countIDs, reply)
	if !req.AsksForCalls() {
		return nil
	}
	return s.tally(&s.shards[ids[0].shard], req, reply, full)
}

// addMissing adds the request's counts that are missing, and returns how many they were. It comes
// first, since adding one count moves the others.
func (s *Store) addMissing(now time.Duration, req *reserve.Request, ids []id) (added int64) {
	for i, k := range ids {
		if sh := &s.shards[k.shard]; sh.find(k, req.Limits[i].Algorithm).Missing() {
			sh.add(k, req.Limits[i].Algorithm, now)
			added++
		}
	}
	return added
}

// tidy removes the counts that have nothing in use, and tells the sweeper of the rest.
func (s *Store) tidy(now time.Duration, req *reserve.Request, ids []id, reply *reserve.Reply) {
	for i, k := range ids {
		sh, end := &s.shards[k.shard], now+reply.Counts[i].Reset
		if end == now && sh.remove(k, req.Limits[i].Algorithm) {
			s.keys.Add(-1)
		}
		if !req.Plain() {
			sh.keepNotes(k, end)
		}
		s.sweepBy(sh, end, now)
	}
}

// tally enters a request for calls in the Stats. It returns the error for one that only lacked room.
func (s *Store) tally(sh *shard, req *reserve.Request, reply *reserve.Reply, full bool) error {
	if len(reply.Starts) > 0 {
		sh.admitted++
		return nil
	}
	sh.refused++
	if full && !req.Peek && reply.Tightest() < 0 {
		return s.errFull
	}
	return nil
}
