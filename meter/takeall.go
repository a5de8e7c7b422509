package meter

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
)

// A part is one claim of a TakeAll. Parts are sorted so that shards are always
// locked in one order, and so that the claims on one count stand together.
type part struct {
	id    id
	claim int    // its index
	cost  uint64 // of all the claims on its count
	last  bool   // of those claims
	count limit.Count
	free  int64 // in the count, under this claim's limit
}

// TakeAll charges all the claims or none. Each Decision is as from [Store.Take],
// except that Allowed is the overall verdict: after a refusal, the claims that
// would have fitted have a RetryAfter of 0, and Remaining shows nothing charged.
//
// Claims on one count are each judged at the sum of their costs, so a sum past
// the quota of any of them is [sluice.ErrTooLarge]. A bucket then drains at the
// rate of the last of them. No claims give no decisions.
func (s *Store) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var few [4]part
	parts, err := s.sort(slices.Grow(few[:0], len(cs)), cs)
	if err != nil {
		return nil, err
	}
	ds := make([]sluice.Decision, len(cs))
	now := s.clock.Now()
	for i := range parts {
		if opensShard(parts, i) {
			now = s.shards[parts[i].id.shard].lock(now)
		}
	}
	err = s.decide(ds, parts, cs, now)
	for i := range parts {
		if opensShard(parts, i) {
			sh := &s.shards[parts[i].id.shard]
			sh.now = now
			sh.mu.Unlock()
		}
	}
	if err != nil {
		return nil, err
	}
	return ds, nil
}

func opensShard(parts []part, i int) bool { return i == 0 || parts[i].id.shard != parts[i-1].id.shard }

// sort checks the claims, and appends their parts to an empty slice.
func (s *Store) sort(parts []part, cs []sluice.Claim) ([]part, error) {
	for i := range cs {
		if err := validate(&cs[i]); err != nil {
			return nil, err
		}
		parts = append(parts, part{id: s.identify(&cs[i]), claim: i})
	}
	slices.SortFunc(parts, func(a, b part) int {
		if a.id.shard != b.id.shard {
			return int(a.id.shard) - int(b.id.shard)
		}
		return cmp.Or(cmp.Compare(a.id.hash, b.id.hash), cmp.Compare(a.id.tag, b.id.tag), a.claim-b.claim)
	})
	for rest := parts; len(rest) > 0; {
		same, cost := 0, uint64(0)
		for ; same < len(rest) && rest[same].id == rest[0].id; same++ {
			cost = min(cost+uint64(max(cs[rest[same].claim].N, 1)), math.MaxInt64+1)
		}
		for i := range rest[:same] {
			if l := &cs[rest[i].claim].Limit; cost > uint64(l.Quota()) && l.Rate.N > 0 {
				return nil, limit.TooLarge(cost, l)
			}
			rest[i].cost = cost
		}
		rest[same-1].last = true
		rest = rest[same:]
	}
	return parts, nil
}

// decide fills in ds. The shards of the parts are locked.
func (s *Store) decide(ds []sluice.Decision, parts []part, cs []sluice.Claim, now time.Duration) error {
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
		p.count = s.shards[p.id.shard].find(p.id, l.Algorithm)
		free, fits := judge(p.count, l, int64(p.cost), now)
		p.free, allowed = free, allowed && fits
		if p.count.Missing() && p.last {
			missing++
		}
	}
	tally := &s.shards[parts[0].id.shard]
	if !allowed {
		tally.refused++
		for _, p := range parts {
			ds[p.claim] = refusal(p.count, &cs[p.claim].Limit, int64(p.cost), p.free, now)
		}
		return nil
	}
	if missing > 0 && !s.makeRoom(missing) {
		tally.refused++
		return s.errFull
	}
	tally.admitted++
	var reset time.Duration
	for i := len(parts) - 1; i >= 0; i-- {
		p := &parts[i]
		if p.last {
			sh, l := &s.shards[p.id.shard], &cs[p.claim].Limit
			if missing > 0 { // adding one count may have moved the others
				if p.count = sh.find(p.id, l.Algorithm); p.count.Missing() {
					p.count = sh.add(p.id, l.Algorithm, now)
				}
			}
			reset = s.charge(sh, p.count, l, int64(p.cost), now)
		}
		ds[p.claim] = sluice.Decision{Allowed: true, Remaining: int(p.free - int64(p.cost)), ResetAfter: reset}
	}
	return nil
}
