package keeper

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// rateUnit is the part of a call a second in which Totals adds up rates, so that no rounding error is left behind.
const rateUnit = 1e-6

// Totals counts the calls of any number of Keepers, so that a Transport need not visit each host for its Stats.
type Totals struct {
	Completed, Failed atomic.Uint64 // for whoever knows the outcome of a call's last try

	admitted, ended           atomic.Uint64
	refused, dropped, retried atomic.Uint64
	waiting, waited, rate     atomic.Int64
}

// Stats returns a snapshot.
func (t *Totals) Stats() sluice.Stats {
	s := sluice.Stats{Completed: t.Completed.Load(), Failed: t.Failed.Load(), Retried: t.retried.Load()}
	ended := t.ended.Load() // before admitted, so that Running is never negative
	s.Admitted, s.Refused, s.Dropped = t.admitted.Load(), t.refused.Load(), t.dropped.Load()
	s.Running, s.Waiting = int(s.Admitted-ended), int(t.waiting.Load())
	s.Waited, s.Rate = arith.Total(t.waited.Load()), float64(t.rate.Load())/(1/rateUnit)
	return s
}

// reportRate brings k's part of the Totals' rate up to date.
func (k *Keeper) reportRate() {
	f := &k.feedback
	if f.learner == nil {
		return
	}
	var rate int64
	if !errors.Is(k.ended, ErrRetired) {
		rate = int64(math.Round(min(f.learner.Rate()/rateUnit, 1<<56)))
	}
	k.plan.totals.rate.Add(rate - f.reportedRate)
	f.reportedRate = rate
}
