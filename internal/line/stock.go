package line

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// A booking is an amount on each limit that the Store has booked for one time. It belongs to no
// caller, so it is not lost if the one that it was booked for leaves. Whoever is first may draw
// on it, from that time until it is stale, and the rest then goes back.
type booking struct {
	left     []int64
	headroom float64       // that it had to leave unused
	at       time.Duration // on our clock
	receipt  receipt
	stale    time.Duration // when it is too old: calls that drew on it would bunch up with later ones
}

// A receipt is what the Store needs to find a charge again, for a refund. A debt has the zero receipt.
type receipt struct {
	start time.Duration // on the Store's clock
	delay delay
}

// suits reports whether c may draw on the booking. What was booked for an urgent call may be out of
// the Headroom that c has to leave.
func (b *booking) suits(c *Call) bool { return b.headroom >= c.Headroom }

// stock is the bookings in the order of their times.
type stock []booking

// countStale returns how many bookings are stale.
func (s stock) countStale(now time.Duration) (n int) {
	for n < len(s) && s[n].stale <= now {
		n++
	}
	return n
}

// covers returns the first time at which the bookings that are due, and not yet stale, add up to c's
// cost, or Never.
func (s stock) covers(c *Call) time.Duration {
	sum, oldest := append(make([]int64, 0, 8), make([]int64, len(c.Cost))...), 0
	for i := range s {
		if !s[i].suits(c) {
			continue
		}
		add(sum, s[i].left)
		for ; s[oldest].stale <= s[i].at; oldest++ {
			if s[oldest].suits(c) {
				subtract(sum, s[oldest].left)
			}
		}
		if holds(sum, c.Cost) {
			return s[i].at
		}
	}
	return arith.Never
}

// put adds a call that was booked. It copies the amounts.
func (s *stock) put(b booking) {
	i := len(*s)
	for i > 0 && (*s)[i-1].at > b.at {
		i--
	}
	if i > 0 && (*s)[i-1].receipt == b.receipt && (*s)[i-1].headroom == b.headroom {
		add((*s)[i-1].left, b.left)
		return
	}
	b.left = slices.Clone(b.left)
	*s = slices.Insert(*s, i, b)
}

// draw takes c's cost, which the stock covers, from the oldest bookings.
func (l *Line) draw(c *Call) {
	c.limits, c.parts = l.config.Limits, c.parts[:0]
	for i, need := range c.Cost {
		for k := 0; need > 0; k++ {
			if b := &l.stock[k]; b.left[i] > 0 && b.suits(c) {
				n := min(need, b.left[i])
				c.parts = append(c.parts, part{i, b.receipt, n})
				b.left[i], need = b.left[i]-n, need-n
			}
		}
	}
	for len(c.parts) > 0 && len(l.stock) > 0 && slices.Max(l.stock[0].left) == 0 {
		l.stock = l.stock[1:]
	}
}

// giveBack refunds the first n bookings. The latest goes first, since a bucket gives back less of a
// charge while a later one stands.
func (l *Line) giveBack(n int) {
	for k := n - 1; k >= 0; k-- {
		for i, left := range l.stock[k].left {
			l.correct(&l.config.Limits.List[i], l.stock[k].receipt, -left)
		}
	}
	l.stock = l.stock[n:]
}

func add(sum, amounts []int64) {
	for i, n := range amounts {
		sum[i] += n
	}
}

func subtract(sum, amounts []int64) {
	for i, n := range amounts {
		sum[i] -= n
	}
}

// holds reports whether there is as much as the cost on every limit.
func holds(amounts, cost []int64) bool {
	for i, n := range cost {
		if n > amounts[i] {
			return false
		}
	}
	return true
}
