package filelimit

import (
	"maps"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/calendar"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

// state is what a file holds. Its times count from the Unix epoch.
type state struct {
	now      time.Duration // when it was written, until setClock
	accounts map[countID]limit.Account
	pauses   limit.Pauses
}

// countID is a reserve.ID with its zone by name. Another program's count may be in a zone
// that this one cannot load.
type countID struct {
	key, name string
	algorithm reserve.Algorithm
	per       time.Duration
	zone      string
}

func idOf(l *reserve.Limit) countID {
	id := l.ID()
	named := countID{key: id.Key, name: id.Name, algorithm: id.Algorithm, per: id.Per}
	if id.Zone != nil {
		named.zone = id.Zone.String()
	}
	return named
}

func newState(now time.Duration) *state {
	return &state{now: now, accounts: map[countID]limit.Account{}, pauses: limit.Pauses{}}
}

func (s *state) entries() int { return len(s.accounts) + len(s.pauses) }

// setClock brings the state to now. A clock that was an hour ahead must not leave an hour's
// wait behind, so if it has stepped back, every time moves back with it.
func (s *state) setClock(now time.Duration) (steppedBack bool) {
	before := s.now
	s.now = now
	if now >= before {
		return false
	}
	for id, a := range s.accounts {
		l := reserve.Limit{Algorithm: id.algorithm, Rate: arith.Rate{Per: id.per}}
		if id.zone != "" {
			zone, err := calendar.LoadZone(id.zone)
			if err != nil { // with its edges unknown, it is safe where it is
				continue
			}
			l.Zone = zone
		}
		a.MoveBack(&l, before, now)
	}
	for scope := range s.pauses {
		s.pauses[scope] -= before - now
	}
	return true
}

// reserve finds the request's counts, and leaves the decision to limit.Reserve.
func (s *state) reserve(req *reserve.Request, reply *reserve.Reply) {
	accounts := make([]limit.Account, len(req.Limits))
	for i := range req.Limits {
		accounts[i] = s.account(idOf(&req.Limits[i]), !req.Plain())
	}
	s.pauses.Reserve(s.now, req, accounts, reply)
}

// account returns a count, and if asked its notes. Either may be new.
func (s *state) account(id countID, withNotes bool) limit.Account {
	a, ok := s.accounts[id]
	if !ok {
		a.Count = limit.NewCount(id.algorithm)
	}
	if withNotes && a.Notes == nil {
		a.Notes = new(limit.Notes)
	}
	s.accounts[id] = a
	if !withNotes {
		a.Notes = nil
	}
	return a
}

// forgetEnded drops the pauses that are over, and the counts that are empty and hold room for nobody.
func (s *state) forgetEnded() {
	s.pauses.Sweep(s.now)
	maps.DeleteFunc(s.accounts, func(_ countID, a limit.Account) bool {
		waitedOn := a.Notes != nil && a.Notes.Hold.Until > s.now
		return a.Advance(s.now) == 0 && !waitedOn
	})
}
