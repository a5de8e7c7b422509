package priority

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/workers"
)

const maxTiers = 256

// Tier is one class of work. Rates are at most 10,000,000/s.
type Tier struct {
	// Name is required, and unique.
	Name string
	// Min is the rate that the tier is guaranteed, and Max its ceiling. An unset
	// Min gets a small default share; an unset Max is Total.
	Min, Max sluice.Rate
	// Burst is how many tokens the tier saves against its own Max; they are still
	// spent within Limits.Burst. 0 means Limits.Burst.
	Burst int
	// Queue is the most items or callers waiting, up to 1<<24. 0 means 1024.
	Queue int
	// MaxWait sheds what has waited longer, with sluice.ErrDropped. It counts from
	// acceptance, also for an item that is to be tried again. 0 waits for ever.
	MaxWait time.Duration
	// Workers is the most of this tier's items that a Dispatcher runs at once. 0
	// means no cap.
	Workers int
}

// Limits says how a rate is shared.
type Limits struct {
	// Total is the rate of all tiers together. Unset: the sum of their Max,
	// or under a Dispatcher's Limiter, if a tier has no Max, no limit but that.
	Total sluice.Rate
	// Burst is how many may start together, at most 1<<20. 0 means 1.
	Burst int
	// Tiers lists 1 to 256 tiers, highest priority first.
	Tiers []Tier
	// Strict lets tiers without a Min starve.
	Strict bool
}

// plan is Limits, checked and with every default filled in.
type plan struct {
	Limits
	underLimiter   bool
	shares         []int64 // each tier's Min as a part of Total, out of oneStart
	coversEveryMax bool    // Total covers every Max at once
	capped         bool    // some tier has both a Min and a Max below Total
}

// oneStart is the fixed-point unit of Min credit, fine enough for 1/day out of
// the highest Total.
const oneStart = 1 << 52

// newPlan checks l. checkRate decides whether a rate of 0 is a pause or a mistake.
func newPlan(l Limits, underLimiter bool, checkRate check.RateCheck) (plan, error) {
	if err := l.check(underLimiter, checkRate); err != nil {
		return plan{}, err
	}
	unset := sluice.Rate{}
	coversEveryMax := false
	if l.Total != unset || !slices.ContainsFunc(l.Tiers, func(t Tier) bool { return t.Max == unset }) {
		sumMax := new(big.Rat)
		for _, t := range l.Tiers {
			sumMax.Add(sumMax, exact(cmp.Or(t.Max, l.Total)))
		}
		l.Total = cmp.Or(l.Total, approximate(sumMax))
		coversEveryMax = !underLimiter && sumMax.Cmp(exact(l.Total)) <= 0
	}
	l.Burst, l.Tiers = max(l.Burst, 1), slices.Clone(l.Tiers)
	for i := range l.Tiers {
		t := &l.Tiers[i]
		t.Max, t.Burst, t.Queue = cmp.Or(t.Max, l.Total), cmp.Or(t.Burst, l.Burst), cmp.Or(t.Queue, workers.DefaultQueue)
	}
	capped := slices.ContainsFunc(l.Tiers, func(t Tier) bool { return t.Min.N > 0 && arith.Faster(l.Total, t.Max) })
	shares, err := l.shares()
	return plan{l, underLimiter, shares, coversEveryMax, capped}, err
}

func (l Limits) check(underLimiter bool, checkRate check.RateCheck) error {
	if err := cmp.Or(
		check.Optional(checkRate, "Total", l.Total),
		check.Range("Burst", l.Burst, 0, check.MaxBurst),
		check.Range("number of Tiers", len(l.Tiers), 1, maxTiers),
	); err != nil {
		return err
	}
	named := make(map[string]bool)
	for i, t := range l.Tiers {
		err := cmp.Or(
			check.Optional(checkRate, "Min", t.Min),
			check.Optional(checkRate, "Max", t.Max),
			check.Range("Burst", t.Burst, 0, check.MaxBurst),
			check.Range("Queue", t.Queue, 0, check.MaxCapacity),
			check.Range("Workers", t.Workers, 0, check.MaxCapacity),
			check.NotNegative("MaxWait", t.MaxWait),
		)
		switch {
		case err != nil:
		case t.Name == "" || named[t.Name]:
			err = check.Invalid("Name", "each tier needs its own")
		case cmp.Or(t.Max, l.Total) == sluice.Rate{} && !underLimiter:
			err = check.Invalid("Max", "it is required when Total is not set")
		case t.Max.N > 0 && arith.Faster(t.Min, t.Max):
			err = check.Invalid("Min", fmt.Sprintf("%v is above Max, %v", t.Min, t.Max))
		}
		if err != nil {
			return fmt.Errorf("%w (in Tiers[%d], %q)", err, i, t.Name)
		}
		named[t.Name] = true
	}
	return nil
}

// shares returns each tier's guaranteed part of Total. A paused tier has none.
func (l Limits) shares() ([]int64, error) {
	shares := make([]int64, len(l.Tiers))
	if l.Total.N == 0 {
		for i := range l.Tiers {
			if l.Total.Per == 0 && !l.Strict { // no Total: the default shares alone
				shares[i] = oneStart/int64(10*len(l.Tiers)) + 1
			}
		}
		return shares, nil
	}
	share := func(rate *big.Rat) int64 {
		part, _ := new(big.Rat).Quo(rate, exact(l.Total)).Float64()
		return int64(math.Ceil(part * oneStart))
	}
	left := exact(l.Total)
	var withoutMin []int
	for i, t := range l.Tiers {
		switch {
		case t.Max.N == 0:
		case t.Min.N > 0:
			shares[i] = share(exact(t.Min))
			left.Sub(left, exact(t.Min))
		case !l.Strict:
			withoutMin = append(withoutMin, i)
		}
	}
	switch {
	case left.Sign() < 0:
		return nil, check.Invalid("Min", fmt.Sprintf("the Mins add up to more than Total, %v", l.Total))
	case left.Sign() == 0 && len(withoutMin) > 0:
		return nil, check.Invalid("Min", "the Mins leave nothing of Total for the tiers without one; set Strict to let those starve")
	}
	for _, i := range withoutMin { // they split a tenth of what is left
		shares[i] = share(new(big.Rat).Quo(left, big.NewRat(10*int64(len(withoutMin)), 1)))
	}
	return shares, nil
}

// exact returns r in tokens a nanosecond.
func exact(r sluice.Rate) *big.Rat { return big.NewRat(int64(r.N), int64(r.Per)) }

// approximate returns x as a Rate: exactly if it fits, or else a shade above.
func approximate(x *big.Rat) sluice.Rate {
	n, per := new(big.Int).Set(x.Num()), new(big.Int).Set(x.Denom())
	for n.Cmp(big.NewInt(math.MaxInt)) > 0 || !per.IsInt64() {
		n.Rsh(n.Add(n, big.NewInt(1)), 1)
		per.Rsh(per, 1)
	}
	return sluice.Rate{N: int(n.Int64()), Per: time.Duration(per.Int64())}
}
