package priority

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/workers"
)

// tiers is the part of a Dispatcher that does not depend on the type of its items.
type tiers struct {
	scheduler *scheduler // guarded by the engine
	hasOnDrop bool
}

func newTiers(l Limits, underLimiter, hasOnDrop bool) (*tiers, error) {
	s, err := newScheduler(l, underLimiter)
	t := &tiers{s, hasOnDrop}
	return t, cmp.Or(err, t.checkDrops(l))
}

func (t *tiers) checkDrops(l Limits) error {
	for _, tier := range l.Tiers {
		if tier.MaxWait > 0 && !t.hasOnDrop {
			return check.Invalid("MaxWait", fmt.Sprintf("without OnDrop, tier %q would lose items unseen", tier.Name))
		}
	}
	return nil
}

// queues returns what the engine needs to know of each tier.
func (t *tiers) queues() (all []workers.Tier) {
	for _, tier := range t.scheduler.Tiers {
		all = append(all, workers.Tier{Name: tier.Name, Queue: tier.Queue, MaxWait: tier.MaxWait})
	}
	return all
}

func (t *tiers) setLimits(engine *workers.Engine, l Limits) error {
	err := t.checkDrops(l)
	if err != nil {
		return err
	}
	closed := engine.SetTiers(func(m pace.Moment) []workers.Tier {
		err = t.scheduler.replan(l, m)
		return t.queues()
	})
	return cmp.Or(closed, err)
}

func (t *tiers) stats(engine *workers.Engine) map[string]sluice.Stats {
	stats := make(map[string]sluice.Stats, len(t.scheduler.names))
	for rank, name := range t.scheduler.names {
		stats[name] = engine.Stats(rank)
	}
	return stats
}
