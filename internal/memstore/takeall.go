package memstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/expiring"
	"github.com/sluice/sluice/internal/limit"
)

// A part is one claim of a TakeAll. Parts are sorted so that shards are always
// locked in one order, and so that the claims on one count stand together.
type part struct {
	id    expiring.ID
	claim int    // its index
	cost  uint64 // of all the claims on its count
	last  bool   // of those claims
	count limit.Count
	free  int64 // in the count, under this claim's limit
}

// TakeAll charges all the claims or none, and puts them on the booking.Tab in ctx, if any.
func (s *Store) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var few [4]part
	parts, err := s.sort(slices.Grow(few[:0], len(cs)), cs)
	if err != nil {
		return nil, err
	}
	ds, tab := make([]sluice.Decision, len(cs)), booking.TabOf(ctx)
	now := s.clock.Now()
	for i := range parts {
		if opensShard(parts, i) {
			now = s.shards[parts[i].id.Shard].lock(now)
		}
	}
	err = s.decide(ds, parts, cs, tab, now)
	for i := range parts {
		if opensShard(parts, i) {
			sh := &s.shards[parts[i].id.Shard]
			sh.now = now
			sh.mu.Unlock()
		}
	}
	if err != nil {
		return nil, err
	}
	return ds, nil
}

func opensShard(parts []part, i int) bool { return i == 0 || parts[i].id.Shard != parts[i-1].id.Shard }

// sort checks the claims, and appends their parts to an empty slice.
func (s *Store) sort(parts []part, cs []sluice.Claim) ([]part, error) {
	for i := range cs {
		if _, err := limit.Cost(&cs[i]); err != nil {
			return nil, err
		}
		parts = append(parts, part{id: s.identify(&cs[i]), claim: i})
	}
	slices.SortFunc(parts, func(a, b part) int {
		if a.id.Shard != b.id.Shard {
			return int(a.id.Shard) - int(b.id.Shard)
		}
		return cmp.Or(cmp.Compare(a.id.Hash, b.id.Hash), cmp.Compare(a.id.Tag, b.id.Tag), a.claim-b.claim)
	})
	for rest := parts; len(rest) > 0; {
		same, cost := 0, uint64(0)
		for ; same < len(rest) && rest[same].id == rest[0].id; same++ {
			cost = min(cost+uint64(max(cs[rest[same].claim].N, 1)), math.MaxInt64+1)
		}
		for i := range rest[:same] {
			if err := limit.CanFit(cost, &cs[rest[i].claim].Limit); err != nil {
				return nil, err
			}
			rest[i].cost = cost
		}
		rest[same-1].last = true
		rest = rest[same:]
	}
	return parts, nil
}

// decide fills in ds, and the tab unless it is nil. The shards of the parts are locked.
func (s *Store) decide(ds []sluice.Decision, parts []part, cs []sluice.Claim, tab *booking.Tab, now time.Duration) error {
	if s.closed.Load() {
		return sluice.ErrClosed
	}
	if len(parts) == 0 {
		return nil
	}
	allowed, missing := true, int64(0)
	for i := range parts {
		p := &parts[i]
		l := &cs[p.claim].Limit
		p.count = s.shards[p.id.Shard].find(p.id, l.Algorithm)
		free, fits := judge(p.count, l, int64(p.cost), now)
		p.free, allowed = free, allowed && fits
		if p.count.Missing() && p.last {
			missing++
		}
	}
	tally := &s.shards[parts[0].id.Shard]
	if !allowed {
		tally.refused++
		for _, p := range parts {
			ds[p.claim] = uncharged(p.count, &cs[p.claim].Limit, int64(p.cost), p.free, now)
		}
		return nil
	}
	if missing > 0 && !s.makeRoom(missing) {
		tally.refused++
		return s.errFull
	}
	tally.admitted++
	if tab != nil {
		tab.Store, tab.Charges = s, limit.Charges(cs)
	}
	var reset time.Duration
	var receipt booking.Receipt
	for i := len(parts) - 1; i >= 0; i-- {
		p := &parts[i]
		if p.last {
			sh, l := &s.shards[p.id.Shard], &cs[p.claim].Limit
			if missing > 0 { // adding one count may have moved the others
				if p.count = sh.find(p.id, l.Algorithm); p.count.Missing() {
					p.count = sh.add(p.id, l.Algorithm, now)
				}
			}
			if tab == nil {
				reset = s.charge(sh, p.count, l, int64(p.cost), now)
			} else {
				receipt, reset = s.lend(sh, p.count, &cs[p.claim], int64(p.cost), now)
			}
		}
		if tab != nil {
			tab.Charges[p.claim].Receipt = receipt
		}
		ds[p.claim] = sluice.Decision{Allowed: true, Remaining: int(p.free - int64(p.cost)), ResetAfter: reset}
	}
	return nil
}
