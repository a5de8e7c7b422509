package priority_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

func TestRandomTiersAndArrivals(t *testing.T) {
	for seed := range uint64(60) {
		l := randomLimits(rand.New(rand.NewPCG(seed, 0)))
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			both(t, l, func(t *testing.T, r *rig) {
				t.Logf("%+v", l)
				random := rand.New(rand.NewPCG(seed, 1))
				for range 20 {
					r.add(random.IntN(len(l.Tiers)), 1+random.IntN(1+random.IntN(100)))
					sleep(time.Duration(random.IntN(2) * random.IntN(2e9)))
				}
				r.stop()
				sleep(0)
				checkFates(t, l, r)
				checkTimeline(t, l, r.items)
			})
		})
	}
}

// randomLimits returns valid limits whose rates are all whole numbers a second.
func randomLimits(random *rand.Rand) priority.Limits {
	sometimes := func(n int) int { return random.IntN(2) * random.IntN(n) }
	tiers, mins, capped := make([]tier, 1+random.IntN(6)), 0, true
	for i := range tiers {
		t := tier{Burst: sometimes(5), Queue: sometimes(100), MaxWait: time.Duration(sometimes(2e9))}
		if n := sometimes(20); n > 0 {
			t.Min, mins = perSec(n), mins+n
		}
		if random.IntN(4) > 0 {
			t.Max = perSec(max(1, t.Min.N+sometimes(30)))
		}
		tiers[i], capped = t, capped && t.Max.N > 0
	}
	total := mins + 1 + sometimes(40)
	if capped && random.IntN(2) == 0 {
		total = 0
	}
	l := limits(total, tiers...)
	l.Burst, l.Strict = sometimes(5), random.IntN(4) == 0
	return l
}

// checkFates checks that each item met one fate, in its turn, and was counted.
func checkFates(t *testing.T, l priority.Limits, r *rig) {
	latest := make(times, len(l.Tiers))
	for i, it := range r.items {
		require.Len(t, it.fates, 1, "item %d", i)
		if errors.Is(it.fates[0], sluice.ErrFull) {
			continue
		}
		require.GreaterOrEqual(t, it.left, latest[it.tier], "item %d overtook another", i)
		latest[it.tier] = it.left
		if limit := l.Tiers[it.tier].MaxWait; errors.Is(it.fates[0], sluice.ErrDropped) {
			require.Equal(t, limit, it.left-it.arrived, "item %d", i)
		} else if limit > 0 {
			require.LessOrEqual(t, it.left-it.arrived, limit, "item %d", i)
		}
	}
	for i := range l.Tiers {
		stats := r.Stats()[name(i)]
		require.Len(t, r.met(i, sluice.ErrFull), int(stats.Refused))
		require.Len(t, r.met(i, sluice.ErrDropped), int(stats.Dropped))
		require.Zero(t, stats.Waiting+stats.Running)
	}
}

// A bucket is the textbook token bucket, in billionths of a token. Starts may
// overdraw it.
type bucket struct{ rate, size, level int64 }

const token = int64(time.Second)

func full(rate, size int) bucket {
	return bucket{int64(rate), int64(size) * token, int64(size) * token}
}

func (b *bucket) fill(d time.Duration) { b.level = min(b.level+b.rate*int64(d), b.size) }

// An event is a change to a tier's queue.
type event struct {
	at             time.Duration
	tier           int
	queued, tokens int64
}

// checkTimeline replays what happened against buckets of its own. A bucket that
// is never overdrawn bounds every span.
func checkTimeline(t *testing.T, l priority.Limits, items []*item) {
	var events []event
	for _, it := range items {
		left := event{it.left, it.tier, -1, 0}
		if it.started() {
			left.tokens = token
		}
		events = append(events, event{it.arrived, it.tier, 1, 0}, left)
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })

	rate, burst := l.Total.N, max(l.Burst, 1)
	if rate == 0 {
		for _, c := range l.Tiers {
			rate += c.Max.N
		}
	}
	total := full(rate, burst)
	tiers := make([]struct {
		most, least  bucket // its Max, with and without the extra token
		queued, owed int64
	}, len(l.Tiers))
	for i, c := range l.Tiers {
		ceiling, size := cmp.Or(c.Max.N, rate), cmp.Or(c.Burst, burst)
		tiers[i].most, tiers[i].least = full(ceiling, size+1), full(ceiling, size)
	}

	now := time.Duration(0)
	for _, e := range events {
		d := e.at - now
		now = e.at
		total.fill(max(d-1, 0))
		for i := range tiers {
			s, guaranteed := &tiers[i], int64(l.Tiers[i].Min.N)
			s.most.fill(d)
			s.least.fill(max(d-1, 0))
			if d == 0 {
				continue
			}
			if s.owed += guaranteed * int64(d); s.queued == 0 {
				s.owed = 0
			} else if total.level >= token && s.least.level >= token {
				t.Fatalf("a token went unused while tier %d waited, just before %v", i, now)
			}
			// Each other tier may first spend the two tokens that it has saved.
			if s.owed > 2*token+2*token*int64(len(tiers))*guaranteed/int64(rate) {
				t.Fatalf("tier %d is %.1f short of its Min at %v", i, float64(s.owed)/float64(token), now)
			}
			s.least.fill(1)
		}
		total.fill(min(d, 1))

		s := &tiers[e.tier]
		s.queued += e.queued
		s.owed = max(s.owed-e.tokens, 0)
		s.least.level -= e.tokens
		s.most.level -= e.tokens
		total.level -= e.tokens
		if total.level < 0 || s.most.level < 0 {
			t.Fatalf("tier %d went over at %v: Total %+v, Max %+v", e.tier, now, total, s.most)
		}
	}
}
