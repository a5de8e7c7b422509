package workers

import (
	"fmt"
	"reflect"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/quota"
)

// quotaOf returns the engine of l if it is a Quota, and otherwise nil.
func quotaOf(l sluice.Limiter) *keeper.Keeper {
	q, _ := l.(*quota.Quota)
	return (*keeper.Keeper)(q)
}

// CostOf returns the function that gives an item's cost under l, or nil if each item is
// just one call. It fails if l needs costs that no T can give.
func CostOf[T any](l sluice.Limiter) (func(T) map[string]int, error) {
	k, t := quotaOf(l), reflect.TypeFor[T]()
	switch {
	case k == nil:
	case t.Kind() == reflect.Interface || t.Implements(reflect.TypeFor[quota.Coster]()):
		return func(item T) map[string]int {
			if c, ok := any(item).(quota.Coster); ok {
				return c.Cost()
			}
			return nil
		}, nil
	case k.NeedsCost():
		return nil, check.Invalid("Limiter", fmt.Sprintf("the Quota limits more than calls, and %v is no quota.Coster", t))
	}
	return nil, nil
}
