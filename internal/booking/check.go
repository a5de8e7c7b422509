package booking

import (
	"fmt"

	"github.com/sluice/sluice/internal/check"
)

// Check returns the error for a request that breaks the rules in its comments. It
// takes each limit to have passed sluice.Limit.Validate.
func (r *Request) Check() error {
	for i := range r.Limits {
		l := &r.Limits[i]
		if l.Rate.N <= 0 {
			return check.Invalid("Rate", "0, want above 0")
		}
		for j := range i {
			if r.Limits[j].ID() == l.ID() {
				return check.Invalid("Limits", "two of them share a count")
			}
		}
	}
	for _, call := range r.Calls {
		if call.Times < 1 || len(call.Cost) != len(r.Limits) {
			return check.Invalid("Calls", fmt.Sprintf("%d times %d costs, for %d limits", call.Times, len(call.Cost), len(r.Limits)))
		}
		for i, n := range call.Cost {
			if err := check.Cost(n, r.Limits[i].Quota()); err != nil {
				return err
			}
		}
	}
	return nil
}
