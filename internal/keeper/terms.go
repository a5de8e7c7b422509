package keeper

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// Calls is the unit that counts the calls themselves.
const Calls = "calls"

// The default Margin is 1/marginShare of the time that a limit takes to come back whole, and at
// most maxMargin. Calls that are spread evenly leave the same share of their rate unused.
const (
	marginShare = 20
	maxMargin   = time.Second
)

// A limit of up to shortPeriod is one that a server may count in any way, or by the second.
const shortPeriod = time.Minute

var errNoCeiling = check.Invalid("Adaptive", "it needs a limit on calls, as its ceiling")

// terms are a Keeper's limits, laid out for the line. They never change.
type terms struct {
	line.Limits
	units     []string        // of each limit; "" for InFlight
	unshared  []reserve.Limit // spacing that a user's Store cannot keep
	needsCost bool            // a unit besides Calls is limited
	calls     arith.Rate      // the highest that is stated on Calls; zero if there is none
}

func (t *terms) add(l reserve.Limit, role line.Role, unit string) {
	t.List, t.Roles, t.units = append(t.List, l), append(t.Roles, role), append(t.units, unit)
}

func (t *terms) equal(other *terms) bool {
	return t.Stopped == other.Stopped && slices.Equal(t.List, other.List)
}

func (p *Plan) layOut(limits map[string][]sluice.Limit, valid func(sluice.Limit) error) (*terms, error) {
	if err := cmp.Or(p.checkLimits(limits, valid), checkZones(limits)); err != nil {
		return nil, err
	}
	t := new(terms)
	for _, unit := range slices.Sorted(maps.Keys(limits)) {
		t.needsCost = t.needsCost || unit != Calls
		stated := nameCounts(unit, limits[unit])
		for _, l := range stated {
			t.Stopped = t.Stopped || l.Rate.N == 0
			l.Margin = p.marginOf(&l)
			if unit == Calls {
				p.addCalls(t, l, stated)
			} else {
				t.add(l, line.Stated, unit)
			}
		}
	}
	if p.inFlight > 0 {
		l := line.NewInFlight(p.inFlight)
		l.Name = "/in-flight"
		t.add(l, line.InFlight, "")
	}
	return t, nil
}

func (p *Plan) checkLimits(limits map[string][]sluice.Limit, valid func(sluice.Limit) error) error {
	for _, unit := range slices.Sorted(maps.Keys(limits)) {
		if unit == "" || len(limits[unit]) == 0 {
			return check.Invalid("Limits", fmt.Sprintf("the unit %q needs a name and a limit", unit))
		}
		for _, l := range limits[unit] {
			if err := valid(l); err != nil {
				return fmt.Errorf("%w, in Limits[%q]", err, unit)
			}
		}
	}
	switch {
	case p.inFamily:
	case len(limits) == 0 && p.inFlight == 0:
		return check.Invalid("Limits", "none, want at least one")
	case p.adaptive && limits[Calls] == nil:
		return errNoCeiling
	}
	return nil
}

// checkZones refuses "200/day America/Los_Angeles, 5000/month", whose month may be meant in that zone or in UTC.
func checkZones(limits map[string][]sluice.Limit) error {
	zoned, bareMonth := false, false
	for _, list := range limits {
		for _, l := range list {
			zoned = zoned || l.Zone != ""
			bareMonth = bareMonth || l.Zone == "" && l.Algorithm == sluice.FixedWindow && l.Rate.Per == sluice.Month
		}
	}
	if zoned && bareMonth {
		return check.Invalid("Limits", "a month has no zone, beside a limit that has one: name the month's too, which may be UTC")
	}
	return nil
}

// nameCounts gives each of the limits on one unit a count of its own, the same in every process,
// however the limits are ordered. The name of Calls is "", so a lone limit on calls shares its
// count with Take. Of the limits that would share a count, such as two buckets, the one with the
// shortest period keeps it, and the others are named for their periods.
//
// Stored counts have these names, so they must not change.
func nameCounts(unit string, limits []sluice.Limit) []reserve.Limit {
	name := strings.ReplaceAll(unit, "/", "//") // so that no unit looks like another with a period
	if unit == Calls {
		name = ""
	}
	limits = slices.SortedStableFunc(slices.Values(limits), func(a, b sluice.Limit) int {
		return cmp.Or(cmp.Compare(a.Rate.Per, b.Rate.Per), cmp.Compare(a.Rate.N, b.Rate.N), cmp.Compare(a.Burst, b.Burst))
	})
	named, taken := make([]reserve.Limit, len(limits)), map[reserve.ID]bool{}
	for i := range limits {
		l := limit.Convert("", &limits[i])
		l.Name = name
		for taken[l.ID()] {
			l.Name += "/" + l.Rate.Per.String()
		}
		named[i], taken[l.ID()] = l, true
	}
	return named
}

func (p *Plan) marginOf(l *reserve.Limit) time.Duration {
	if p.store.users != nil {
		return 0
	}
	if p.margin != 0 {
		return max(p.margin, 0)
	}
	return min(l.Refill(l.Quota)/marginShare, maxMargin)
}

// addCalls adds one of the limits on calls, which are all in stated.
//
// "10/s" does not say how the server counts. Sent in one bunch a second, ten calls pass an exact
// window, but not a bucket of two, nor a window that is estimated from two fixed ones. Spread evenly at
// 95%, they pass all of these. So a short sliding window also gets a bucket that spreads them.
func (p *Plan) addCalls(t *terms, l reserve.Limit, stated []reserve.Limit) {
	if t.calls.N == 0 || arith.Faster(l.Rate, t.calls) {
		t.calls = l.Rate
	}
	if l.Algorithm != reserve.SlidingWindow || l.Rate.Per > shortPeriod || l.Rate.N == 0 {
		t.add(l, line.Stated, Calls)
		return
	}
	burst := burstWithin(stated, l.Rate.Per)
	if burst == 1 { // the 5% takes the place of the default
		l.Margin = max(p.margin, 0)
	}
	t.add(l, line.Stated, Calls)

	period := (l.Rate.Per * marginShare / (marginShare - 1)).Truncate(time.Microsecond) // which is Redis's tick
	spacing := reserve.Limit{Name: "/even" + l.Name + "/" + l.Rate.Per.String(), Algorithm: reserve.TokenBucket}
	spacing.Rate = arith.Rate{N: l.Rate.N, Per: max(period, l.Rate.Per)}
	spacing.Quota = max(burst, min(arith.Earned(spacing.Rate, pace.Tick), l.Quota)) // no timer can keep faster calls apart
	if p.store.users != nil {
		t.unshared = append(t.unshared, spacing)
	} else {
		t.add(spacing, line.Spacing, Calls)
	}
}

// burstWithin returns the least that a limit shorter than period allows at once, or 1 if there is
// none. Whoever states "10/s, 300/min" may send ten a second until the minute's are used.
func burstWithin(stated []reserve.Limit, period time.Duration) int64 {
	var bursts []int64
	for _, l := range stated {
		if l.Refill(l.Quota) < period && l.Rate.N > 0 {
			bursts = append(bursts, l.Quota)
		}
	}
	if len(bursts) == 0 {
		return 1
	}
	return slices.Min(bursts)
}
