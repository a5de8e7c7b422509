package priority

import (
	"iter"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/workers"
)

// tierOrder is a Dispatcher's workers.Order. The scheduler picks the tier, and the
// tier's own Order picks the queue.
type tierOrder[T any] struct {
	*scheduler
	groups  []workers.Group[T]
	within  []workers.Order[T]
	workers int // of the latest Offer
}

func newTierOrder[T any](s *scheduler, tenants bool) *tierOrder[T] {
	o := &tierOrder[T]{scheduler: s, groups: make([]workers.Group[T], len(s.Tiers))}
	for i, t := range s.Tiers {
		g := &o.groups[i]
		g.Tier, g.Rank, g.Fair = t.Name, i, tenants
		if tenants {
			o.within = append(o.within, workers.NewKeys(g, workers.KeyLimits{}))
		} else {
			o.within = append(o.within, workers.NewFIFO(g))
		}
	}
	o.configure()
	return o
}

// configure gives the groups the scheduler's limits.
func (o *tierOrder[T]) configure() {
	for i, t := range o.Tiers {
		o.groups[i].Limit, o.groups[i].Sheds = t.Queue, t.MaxWait > 0
	}
}

func (o *tierOrder[T]) Queue(tier, key string, m pace.Moment) (*workers.Queue[T], error) {
	i, err := o.find(tier)
	if err != nil {
		return nil, err
	}
	return o.within[i].Queue(tier, key, m)
}

func (o *tierOrder[T]) Queues() iter.Seq[*workers.Queue[T]] {
	return func(yield func(*workers.Queue[T]) bool) {
		for _, tier := range o.within {
			for q := range tier.Queues() {
				if !yield(q) {
					return
				}
			}
		}
	}
}

func (o *tierOrder[T]) Changed(q *workers.Queue[T], m pace.Moment) {
	g := q.Group
	o.within[g.Rank].Changed(q, m)
	ready, running := g.Load()
	o.setLoad(g.Rank, load{ready, g.Oldest(), running}, m)
}

func (o *tierOrder[T]) Next(m pace.Moment, offer workers.Offer) workers.Choice[T] {
	o.workers = offer.Workers
	v := o.next(m.Now, offer)
	choice := workers.Choice[T]{Drop: v.drop, Due: v.due, Chore: v.deadline}
	if v.drop {
		choice.Queue = o.groups[v.tier].OldestQueue()
	} else if v.tier != nobody {
		choice.Queue = o.within[v.tier].Next(m, offer).Queue
	}
	if o.groups[0].Fair { // each tier has tenants to forget
		for _, tier := range o.within {
			choice.Chore = min(choice.Chore, tier.Next(m, workers.Offer{To: workers.NoTier}).Chore)
		}
	}
	return choice
}

func (o *tierOrder[T]) Start(q *workers.Queue[T], m pace.Moment, call *adapt.Call) {
	o.start(q.Group.Rank, o.workers, m)
	o.within[q.Group.Rank].Start(q, m, call)
}
