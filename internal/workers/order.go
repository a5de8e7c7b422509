package workers

import (
	"iter"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

// Order decides which queue goes next: FIFO, Keys, or package priority's tiers, each
// of which holds one of the other two. Its methods run under the Engine's lock.
type Order[T any] interface {
	// Queue finds or makes the queue for a submission.
	Queue(tier, key string, m pace.Moment) (*Queue[T], error)
	// Queues yields every queue.
	Queues() iter.Seq[*Queue[T]]
	// Changed is called when a queue's items, handlers or submitters have changed.
	Changed(q *Queue[T], m pace.Moment)
	// Next says what may happen now. Asking commits to nothing.
	Next(m pace.Moment, offer Offer) Choice[T]
	// Start charges for the first item of a queue that Next has just chosen, under
	// the same number of workers. If the queue is adaptive, it notes the call.
	Start(q *Queue[T], m pace.Moment, call *adapt.Call)
}

// Offer says what a choice is for.
type Offer struct {
	Workers int // the most handlers that run at once
	To      Tiers
}

// Tiers says whose items may start. Without tiers, all items are in the first.
type Tiers uint8

// The values of Tiers.
const (
	NoTier     Tiers = 0
	FirstTier  Tiers = 1
	LowerTiers Tiers = 2
	AllTiers         = FirstTier | LowerTiers
)

// Choice is an Order's answer. A time that does not apply is arith.Never.
type Choice[T any] struct {
	Queue *Queue[T]     // nil if there is nothing to do now
	Drop  bool          // shed the queue's oldest item instead of starting its first
	Due   time.Duration // when a start becomes possible
	Chore time.Duration // when to ask again for any other reason
}

// FIFO is the Order with one queue and no limit of its own.
type FIFO[T any] struct{ only Queue[T] }

// NewFIFO returns a FIFO whose items count toward g.
func NewFIFO[T any](g *Group[T]) *FIFO[T] { return &FIFO[T]{Queue[T]{Group: g}} }

// Queue implements Order.
func (f *FIFO[T]) Queue(_, _ string, _ pace.Moment) (*Queue[T], error) { return &f.only, nil }

// Queues implements Order.
func (f *FIFO[T]) Queues() iter.Seq[*Queue[T]] {
	return func(yield func(*Queue[T]) bool) { yield(&f.only) }
}

// Changed implements Order.
func (*FIFO[T]) Changed(*Queue[T], pace.Moment) {}

// Next implements Order.
func (f *FIFO[T]) Next(_ pace.Moment, offer Offer) Choice[T] {
	if offer.To == NoTier || f.only.ready == 0 {
		return Choice[T]{Due: arith.Never, Chore: arith.Never}
	}
	return Choice[T]{Queue: &f.only, Due: arith.Never, Chore: arith.Never}
}

// Start implements Order.
func (*FIFO[T]) Start(*Queue[T], pace.Moment, *adapt.Call) {}
