package crew

import (
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/ring"
	"github.com/sluice/sluice/internal/waitq"
)

// Chooser decides which lane goes next. Its methods run under the crew's lock.
type Chooser[T, S any] interface {
	// Lane finds or makes the lane for a submission.
	Lane(name string) (*Lane[T, S], error)
	// Lanes yields every lane.
	Lanes() iter.Seq[*Lane[T, S]]
	// Changed is called when a lane's items, handlers or submitters have changed.
	Changed(l *Lane[T, S], m pace.Moment)
	// Next says what may happen now, with so many workers in all. If free is
	// false, nothing can start. Asking commits to nothing.
	Next(m pace.Moment, workers int, free bool) Choice[T, S]
	// Start charges for starting the first item of the lane that Next just chose.
	Start(l *Lane[T, S], m pace.Moment)
}

// Choice is a Chooser's answer. A time that does not apply is arith.Never.
type Choice[T, S any] struct {
	Lane  *Lane[T, S]   // nil if there is nothing to do now
	Drop  bool          // shed the lane's first item instead of starting it
	Due   time.Duration // when a start becomes possible
	Chore time.Duration // when to ask again for any other reason
}

// Lane is one FIFO of items: a key's, a tier's or a whole pool's.
type Lane[T, S any] struct {
	Name  string
	Limit int           // most items waiting
	Stats *sluice.Stats // may be shared with other lanes
	State S             // the Chooser's

	jobs    ring.Ring[job[T]]
	running int
	blocked waitq.Queue[submission[T, S]] // on Limit
	inLine  int                           // submitters in the crew's line, each owed a place here
}

type job[T any] struct {
	item     T
	seq      uint64
	accepted time.Duration
	tries    int
}

// leftover is an item that was not delivered.
type leftover[T any] struct {
	lane string
	job[T]
}

// Len returns the number of items waiting.
func (l *Lane[T, S]) Len() int { return l.jobs.Len() }

// Running returns the number of the lane's items that handlers hold.
func (l *Lane[T, S]) Running() int { return l.running }

// Oldest returns when the first item was accepted. The lane must not be empty.
func (l *Lane[T, S]) Oldest() time.Duration { return l.jobs.At(0).accepted }

// Idle reports that nothing refers to the lane: no item, handler or submitter.
func (l *Lane[T, S]) Idle() bool { return l.Len()+l.running+l.blocked.Len()+l.inLine == 0 }

func (l *Lane[T, S]) hasRoom() bool { return l.Len()+l.inLine < l.Limit }

func (c *Crew[T, S]) lanes(yield func(*Lane[T, S]) bool) {
	if c.cfg.Chooser == nil {
		yield(&c.only)
		return
	}
	c.cfg.Chooser.Lanes()(yield)
}

// accept adds a new item at the back of l.
func (c *Crew[T, S]) accept(l *Lane[T, S], item T) {
	c.seq++
	l.jobs.Push(job[T]{item: item, seq: c.seq, accepted: c.clock.Last().Now})
	l.Stats.Admitted++
	l.Stats.Waiting++
	c.queued++
}

// requeue puts j back in its place, ahead of all that was accepted after it.
func (c *Crew[T, S]) requeue(l *Lane[T, S], j job[T]) {
	l.jobs.PushFront(j)
	for i := 1; i < l.Len() && l.jobs.At(i).seq < j.seq; i++ {
		*l.jobs.At(i - 1), *l.jobs.At(i) = *l.jobs.At(i), j
	}
	l.Stats.Waiting++
	c.queued++
}

func (c *Crew[T, S]) pop(l *Lane[T, S]) job[T] {
	l.Stats.Waiting--
	c.queued--
	return l.jobs.Pop()
}

// discardFrom forgets the items of l that are numbered seq or later.
func (c *Crew[T, S]) discardFrom(l *Lane[T, S], seq uint64) {
	var earlier []job[T]
	for l.Len() > 0 {
		if j := c.pop(l); j.seq < seq {
			earlier = append(earlier, j)
		}
	}
	for _, j := range slices.Backward(earlier) {
		c.requeue(l, j)
	}
}
