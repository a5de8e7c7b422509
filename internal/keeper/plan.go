package keeper

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/retry"
)

// Calls is the unit that counts the calls themselves.
const Calls = "calls"

// The default Margin is 1/marginShare of the time that a limit takes to come back
// whole, and at most maxMargin.
const (
	marginShare = 20
	maxMargin   = time.Second
)

// Config is quota.Config, without the Key.
type Config struct {
	Limits   map[string][]sluice.Limit
	Store    sluice.Store
	Margin   time.Duration
	Adaptive bool
	Attempts int
	MaxPause time.Duration
	// AnyStore accepts a Store that lacks the optional interface, and uses one that
	// embeds ours through Take. There is then no Margin, and pauses are not shared.
	AnyStore bool
}

// A Plan is a Config that has been checked. Any number of Keepers may share it.
type Plan struct {
	store    *line.Store // nil: each Keeper has counts of its own
	margin   time.Duration
	adaptive bool
	maxWait  time.Duration
	retry    retry.Policy
	terms    *terms
}

// terms are a Keeper's limits, laid out for the line. They never change.
type terms struct {
	limits  []booking.Limit
	units   []string   // of each limit; equal ones are adjacent
	oneCall []int64    // the cost of a plain call; nil if it needs a Cost
	calls   arith.Rate // the highest on Calls; zero if there is none
	stopped bool       // some rate is 0
}

// NewPlan checks c. Errors wrap sluice.ErrInvalid.
func NewPlan(c Config) (*Plan, error) {
	p := &Plan{margin: c.Margin, adaptive: c.Adaptive, retry: retry.Policy{Attempts: c.Attempts, MaxPause: c.MaxPause}}
	var err error
	p.terms, err = p.layOut(c.Limits, func(l sluice.Limit) error { return cmp.Or(l.Validate(), check.NotPaused(l.Rate)) })
	if err := cmp.Or(err, check.NotNegative("Attempts", c.Attempts), check.NotNegative("MaxPause", c.MaxPause)); err != nil {
		return nil, err
	}
	switch found := booking.Of(c.Store); {
	case c.Store == nil:
	case c.AnyStore:
		p.store = new(line.Open(c.Store))
	case found.Store != nil:
		p.store = new(line.Booked(found))
	default:
		return nil, check.Invalid("Store", fmt.Sprintf("this %T is nil, or cannot keep a line and correct a charge; use a Store of package meter or redislimit", c.Store))
	}
	return p, nil
}

func (p *Plan) layOut(limits map[string][]sluice.Limit, valid func(sluice.Limit) error) (*terms, error) {
	t := new(terms)
	for _, unit := range slices.Sorted(maps.Keys(limits)) {
		if unit == "" || len(limits[unit]) == 0 {
			return nil, check.Invalid("Limits", fmt.Sprintf("the unit %q needs a name and a limit", unit))
		}
		first := len(t.limits)
		for _, l := range limits[unit] {
			if err := valid(l); err != nil {
				return nil, fmt.Errorf("%w, in Limits[%q]", err, unit)
			}
			limit := booking.LimitOf(l)
			limit.Margin = p.marginOf(&limit)
			t.limits, t.units = append(t.limits, limit), append(t.units, unit)
			t.stopped = t.stopped || l.Rate.N == 0
			if unit == Calls && (t.calls.N == 0 || arith.Faster(l.Rate, t.calls)) {
				t.calls = l.Rate
			}
		}
		if unit == Calls {
			unit = "" // which shares its count with Take
		}
		booking.NameCounts(unit, t.limits[first:])
	}
	switch {
	case len(t.limits) == 0:
		return nil, check.Invalid("Limits", "none, want at least one")
	case p.adaptive && limits[Calls] == nil:
		return nil, check.Invalid("Adaptive", "it needs a limit on calls, as its ceiling")
	}
	t.oneCall, _ = t.price(nil, nil)
	return t, nil
}

func (p *Plan) marginOf(l *booking.Limit) time.Duration {
	if p.margin != 0 {
		return max(p.margin, 0)
	}
	return min(l.Refill(l.Quota())/marginShare, maxMargin)
}

// CostError is the error of a cost that is invalid or can never fit, or of a wait past
// MaxWait. It is about one call, and not about the Keeper.
type CostError struct{ Err error }

// Error implements error.
func (e *CostError) Error() string { return e.Err.Error() }

// Unwrap returns an error that wraps sluice.ErrInvalid or sluice.ErrTooLarge.
func (e *CostError) Unwrap() error { return e.Err }

// spread appends to dst what a cost comes to on each limit.
func (t *terms) spread(dst []int64, cost map[string]int) ([]int64, error) {
	n, stated := 0, false
	for i, unit := range t.units {
		if i == 0 || unit != t.units[i-1] {
			n, stated = cost[unit]
		}
		switch {
		case !stated && unit == Calls:
			n = 1
		case !stated:
			return nil, check.Invalid("Cost", fmt.Sprintf("it lacks %q, which is limited; write 0 if the call uses none", unit))
		case n < 0:
			return nil, check.Invalid("Cost", fmt.Sprintf("%d %s is negative", n, unit))
		}
		dst = append(dst, int64(n))
	}
	return dst, nil
}

// price is spread, for a cost that has yet to fit.
func (t *terms) price(dst []int64, cost map[string]int) ([]int64, error) {
	if len(cost) == 0 && t.oneCall != nil {
		return t.oneCall, nil
	}
	dst, err := t.spread(dst, cost)
	for i, n := range dst {
		if quota := t.limits[i].Quota(); n > quota {
			err = fmt.Errorf("%w in %s", check.TooLarge(uint64(n), quota), describe(&t.limits[i], t.units[i]))
		}
	}
	if err != nil {
		return nil, &CostError{err}
	}
	return dst, nil
}

// describe names a limit in a message.
func describe(l *booking.Limit, unit string) string {
	return fmt.Sprintf("the limit of %v on %s", sluice.Rate(l.Rate), unit)
}
