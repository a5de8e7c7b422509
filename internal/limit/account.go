package limit

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/reserve"
)

// maxLows bounds the Notes of a bucket, however many calls are in flight.
const maxLows = 48

// An Account is a count, with the Notes that waiters and refunds need. A plain request
// does without them, and so does not pay for them: its Notes may be nil.
type Account struct {
	Count
	Notes   *Notes
	private bool // no plain request reaches it, so its Notes need no copy of it
}

// Notes are what is kept beside a count. The count alone is always safe to decide from: with
// its Notes lost, nobody has a hold and nothing is refunded.
type Notes struct {
	Hold  Hold
	Since time.Duration // charges from before this time get no refund; 0 if there has been none

	// The rest is for a bucket. End and Rate are a copy of it. If it differs from them, a plain
	// request has charged it since.
	End  time.Duration
	Rate arith.Rate
	Lows []Low // rising in both fields
}

// Hold is the room that a count keeps for the first in line. The zero Hold keeps none.
type Hold struct {
	Waiter uint32
	Tier   int
	Ticket time.Duration
	Until  time.Duration
	N      int64
}

// A Low is how little a bucket had in use just before a charge. No earlier charge can get back
// more than that. Say that A takes 10, the bucket refills until 3 are in use, and B takes 10. Had
// A taken nothing, 10 would be in use now and not 13. So A gets back 3.
type Low struct {
	Start  time.Duration // of the charge
	Refill time.Duration // the tokens in use, as the time that they take to come back
}

// Expires returns when the Notes can be forgotten, given when their count is empty.
func (n *Notes) Expires(countEnd time.Duration) time.Duration { return max(countEnd, n.Hold.Until) }

// open brings the account up to now.
func (a Account) open(now time.Duration) {
	if used := a.Advance(now); used == 0 && a.Notes != nil {
		a.Notes.Since, a.Notes.Lows = 0, a.Notes.Lows[:0]
	}
}

// catchUp comes before a change to a bucket, and enters in the lows what plain requests have done
// to it. A request that changes nothing leaves that to the next, and so has nothing to write.
// It returns when the bucket is full.
func (a Account) catchUp(now time.Duration) (end time.Duration) {
	end = a.Due(0)
	switch n := a.Notes; {
	case n == nil || n.Since == 0: // there is nothing to refund
	case a.private:
	case a.Bucket.Rate != n.Rate:
		n.noteLow(Low{now, 0})
	case end != n.End:
		// Nobody knows when the plain request came, so assume the least: just now, after all the refill.
		n.noteLow(Low{now, min(end, n.End) - now - 1})
	}
	return end
}

// copyBucket follows a change to a bucket.
func (a Account) copyBucket() {
	if a.Notes != nil && !a.private {
		a.Notes.End, a.Notes.Rate = a.Due(0), a.Bucket.Rate
	}
}

// reset forgets the count, and so voids its refunds. A waiter keeps its hold.
func (a Account) reset() {
	if a.Bucket != nil {
		*a.Bucket = Bucket{}
	} else {
		*a.Window = Window{}
	}
}

// adopt has a bucket refill at the given rate from now on.
func (a Account) adopt(rate arith.Rate, now time.Duration) {
	b := a.Bucket
	if b == nil || b.Rate == rate {
		return
	}
	a.catchUp(now)
	if a.Notes != nil {
		for i := range a.Notes.Lows {
			low := &a.Notes.Lows[i]
			tokens, _ := arith.MulDiv(int64(low.Refill), int64(b.Rate.N), 0, int64(b.Rate.Per))
			refill, _ := arith.MulDiv(tokens, int64(rate.Per), 0, int64(rate.N))
			low.Refill = time.Duration(refill)
		}
	}
	b.SetRate(rate)
	a.copyBucket()
}

// charge charges n for a call with the given start, whether it fits or not.
//
// A bucket has no way to stand still until then. So the time until the start, and the margin,
// count as tokens in use, which is why a Margin takes its share of a bucket's Burst.
func (a Account) charge(l *reserve.Limit, now, start time.Duration, n int64) {
	if a.Notes != nil && a.Notes.Since == 0 {
		a.Notes.Since = now
	}
	from := arith.Add(start, l.Margin)
	if a.Window != nil {
		a.Window.ChargeUnder(l, from, n)
		return
	}
	a.adopt(l.Rate, now)
	b := a.Bucket
	if a.Notes != nil || from > now {
		end := a.catchUp(now)
		// A start is rounded up to a tick. Above 1,000/s the next does not wait for that too:
		// with Redis's microseconds, 19,900/s would lose 2%.
		if end < from || end == from && l.Rate.Per/time.Millisecond >= time.Duration(l.Rate.N) {
			b.oweUntil(from)
		}
		if a.Notes != nil {
			a.Notes.noteLow(Low{start, end - from - 1}) // an end is rounded up
		}
	}
	b.Tokens -= min(n, math.MaxInt64+b.Tokens)
	a.copyBucket()
}

// refund gives back what it safely can of the tokens that a call was charged.
func (a Account) refund(l *reserve.Limit, now time.Duration, c reserve.Correction) {
	start, n := c.Start, -c.N
	if a.Notes.Since == 0 || start < a.Notes.Since {
		return
	}
	if a.Window != nil {
		if back := backAt(l, arith.Add(start, l.Margin+c.Shift)); back > now {
			a.Window.remove(back, n)
		}
		return
	}
	a.catchUp(now)
	b, later := a.Bucket, a.Notes.lowsAfter(start)
	n = min(n, -b.Tokens)
	roundedUp, _ := arith.MulDiv(n, int64(b.Rate.Per), int64(b.Rate.N)-1, int64(b.Rate.N))
	refill := time.Duration(roundedUp)
	if len(later) > 0 && later[0].Refill < refill {
		refill = later[0].Refill
		n, b.Part = arith.MulDiv(int64(refill), int64(b.Rate.N), b.Part, int64(b.Rate.Per))
	}
	b.Tokens += n
	b.Advance(now, 0, 0)
	a.copyBucket()

	// Had the charge been smaller, the bucket would have been that much lower ever since.
	a.Notes.Lows = a.Notes.Lows[:len(a.Notes.Lows)-len(later)]
	for _, low := range later {
		a.Notes.noteLow(Low{low.Start, low.Refill - refill})
	}
}

// lowsAfter returns the lows of the charges after start. The first is the least.
func (n *Notes) lowsAfter(start time.Duration) []Low {
	i := len(n.Lows)
	for i > 0 && n.Lows[i-1].Start > start {
		i--
	}
	return n.Lows[i:]
}

// noteLow adds a low, and drops those that no longer decide any refund.
func (n *Notes) noteLow(low Low) {
	low.Refill = max(low.Refill, 0)
	last := len(n.Lows) - 1
	for ; last >= 0 && n.Lows[last].Refill >= low.Refill; last-- {
		low.Start = max(low.Start, n.Lows[last].Start)
	}
	n.Lows = n.Lows[:last+1]
	if last >= 0 && n.Lows[last].Start >= low.Start {
		return
	}
	n.Lows = append(n.Lows, low)
	if len(n.Lows) > maxLows {
		n.thin()
	}
}

// thin halves the lows by giving neighbours the least among them, which can only make a refund
// smaller. It then falls short by a few percent of what is in use, however many calls are in flight.
func (n *Notes) thin() {
	step, kept := n.Lows[len(n.Lows)-1].Refill/(maxLows/2), n.Lows[:1]
	for _, low := range n.Lows[1:] {
		if last := &kept[len(kept)-1]; low.Refill-last.Refill <= step {
			last.Start = low.Start
		} else {
			kept = append(kept, low)
		}
	}
	n.Lows = kept
}
