package keeper

import (
	"fmt"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/line"
)

// CostError is the error of a cost that is invalid or can never fit, or of a wait past
// MaxWait. It is about one call, and not about the Keeper.
type CostError struct{ Err error }

// Error implements error.
func (e *CostError) Error() string { return e.Err.Error() }

// Unwrap returns an error that wraps sluice.ErrInvalid, sluice.ErrTooLarge or sluice.ErrDropped.
func (e *CostError) Unwrap() error { return e.Err }

// amounts appends to dst what a cost comes to on each limit.
func (t *terms) amounts(dst []int64, cost map[string]int) ([]int64, error) {
	for i, unit := range t.units {
		n, stated := cost[unit]
		switch {
		case t.Roles[i] == line.InFlight, !stated && unit == Calls:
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

// price is amounts, for a cost that has yet to fit. On a bucket that only spreads calls, any number fits.
func (t *terms) price(dst []int64, cost map[string]int) ([]int64, error) {
	dst, err := t.amounts(dst, cost)
	if err != nil {
		return nil, &CostError{err}
	}
	for i, n := range dst {
		if quota := t.List[i].Quota; n > quota && t.Roles[i] == line.Stated {
			return nil, &CostError{fmt.Errorf("%w in %s", check.TooLarge(uint64(n), quota), t.describe(i))}
		}
	}
	return dst, nil
}

// describe names the i-th limit in a message.
func (t *terms) describe(i int) string {
	switch t.Roles[i] {
	case line.InFlight:
		return fmt.Sprintf("one of %d calls in flight to end", t.List[i].Quota)
	case line.Spacing:
		i-- // it follows the window that it spreads
	}
	return fmt.Sprintf("the limit of %v on %s", sluice.Rate(t.List[i].Rate), t.units[i])
}
