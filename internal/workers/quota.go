package workers

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
)

type quotaLimiter interface {
	acquire(ctx context.Context, cost map[string]int, lower bool, headroom float64) (g grant, badCost, err error)
}

type grant interface {
	Waited() bool
	Return()
	Accepted()
	Ignore()
	Context(context.Context) context.Context
	Refused(wait time.Duration, pauseAll bool, item *adapt.History) adapt.Verdict
}

func quotaOf(l sluice.Limiter) quotaLimiter {
	q, _ := l.(quotaLimiter)
	return q
}

// CostOf returns the function that gives an item's cost under l, or nil if l takes no costs.
func CostOf[T any](sluice.Limiter) (func(T) map[string]int, error) { return nil, nil }
