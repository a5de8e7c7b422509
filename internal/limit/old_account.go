package limit

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/reserve"
)

const (
	// bookedSegments replaces segments for a charge on an account. Whoever waits
	// wants the whole rate, and so holds a token at most 1/40 of a period too long.
	bookedSegments = 40
	oldMaxLows     = 128
	maxGaps        = 32
)

// An account is a count that can be charged ahead of time or with a margin, and
// corrected afterwards. Such a charge counts at once, but its tokens start to come
// back only at its start plus the margin.
//
// The count alone is always safe to decide from, as Take does. What an account
// needs besides is in its history, which Take neither reads nor writes.
type account struct {
	Count
	*history
}

// A history is what corrections and margins need to know of a count's past.
// Without one, nothing is refunded.
type history struct {
	id    booking.CountID
	since int64         // the serial of its first charge
	end   time.Duration // when the count was to be empty, as last seen

	// The rest is for a bucket.
	rate arith.Rate    // as last seen
	last time.Duration // the start of the latest charge, plus its margin
	lows []low         // rising in both fields
	gaps []gap         // oldest first
}

// A low is the least that a bucket has had in use since a charge, which is the most
// that the charge can get back. Say that A takes 10, the bucket refills until 3 are
// in use, and B takes 10. Had A taken nothing, 10 would be in use now, not 13. So A
// gets back 3. Between two charges the use only falls, so each charge notes one low.
type low struct {
	serial int64         // it holds for the charges up to this one
	refill time.Duration // the tokens in use, as the time that they take to come back
}

// A gap is a time in which no tokens come back: those of the earlier charges are
// all back, and those of the next have not started. A Bucket can only wait at the
// front, until At, so it takes its gaps there, which is safe but slow. With a margin
// of 60 ms, "100/s burst 5" would get 33 calls a second where 71 are safe.
type gap struct{ end, length time.Duration }

// adopt has an advanced bucket refill at the rate of l from now on. latest is the
// serial of the key's latest charge.
func (a account) adopt(l *booking.Limit, latest int64, now time.Duration) {
	b := a.Bucket
	if b == nil || b.Rate == l.Rate && a.rate == l.Rate {
		return
	}
	a.catchUp(latest, now)
	for i := range a.lows {
		tokens, _ := arith.MulDiv(int64(a.lows[i].refill), int64(b.Rate.N), 0, max(int64(b.Rate.Per), 1))
		a.lows[i].refill = l.Refill(tokens)
	}
	b.SetRate(l.Rate)
	a.rate, a.end, a.gaps = l.Rate, b.Due(0), a.gaps[:0]
}

// due returns the first time, from now on, at which at most level tokens are in use.
// Below 0, level stands for tokens that others have yet to take, and the time is the
// soonest at which they could have taken them and had them come back.
func (a account) due(l *booking.Limit, now time.Duration, level int64) time.Duration {
	if a.Bucket == nil {
		if level >= 0 {
			return max(a.Window.Due(level), now)
		}
		periods, over := (-level-1)/l.Quota(), (-level-1)%l.Quota()
		wait, _ := arith.MulDiv(periods, int64(l.Rate.Per), 0, 1)
		return arith.Add(oldBackAt(l.Algorithm, l.Rate.Per, max(a.Window.Due(l.Quota()-1-over), now)), time.Duration(wait))
	}
	if -a.Bucket.Tokens <= level {
		return now
	}
	at := a.Bucket.Due(max(level, -math.MaxInt64-a.Bucket.Tokens))
	for i := len(a.gaps) - 1; i >= 0 && a.gaps[i].end >= at; i-- {
		at -= a.gaps[i].length
	}
	return max(at, now)
}

// charge charges n, whether it fits or not, to an account that has been advanced to
// now and has adopted a rate.
func (a account) charge(l *booking.Limit, r booking.Receipt, n int64, now time.Duration) {
	if a.since == 0 {
		a.since = r.Serial
	}
	from := arith.Add(time.Duration(r.Start), l.Margin)
	if w := a.Window; w != nil {
		w.add(oldBackAt(l.Algorithm, l.Rate.Per, from), segment(l.Algorithm, l.Rate.Per/bookedSegments), min(n, math.MaxInt64-w.used()))
		a.end = w.Due(0)
		return
	}
	b := a.Bucket
	end := b.Due(0)
	if from != a.last || end != a.end { // or else nothing has come back since the latest charge
		a.noteLow(r.Serial-1, min(end, a.end)-from-1) // an end is rounded up
	}
	// A start is rounded up to a tick. Above 1,000/s the next does not wait for that too:
	// with Redis's microseconds, 19,900/s would lose 2%.
	if end < from || end == from && b.Rate.Per/time.Millisecond >= time.Duration(b.Rate.N) {
		a.delay(from, now)
	}
	b.Tokens -= min(n, math.MaxInt64+b.Tokens)
	a.last, a.end = from, b.Due(0)
}

// delay holds back a bucket's refill, so that it ends no sooner than the given time.
func (a account) delay(end, now time.Duration) {
	b := a.Bucket
	if b.Tokens == 0 {
		b.At, a.gaps = end, a.gaps[:0]
		return
	}
	per := int64(b.Rate.Per)
	refill, _ := arith.MulDiv(-b.Tokens-1, per, per-b.Part, int64(b.Rate.N))
	length := end - time.Duration(refill) - b.At
	if length == 0 {
		return
	}
	b.At += length
	past := max(sort.Search(len(a.gaps), func(i int) bool { return a.gaps[i].end > now }), len(a.gaps)+1-maxGaps)
	a.gaps = append(slices.Delete(a.gaps, 0, past), gap{b.Due(0), length})
}

// noteLow notes how little a bucket has in use, for the charges up to serial.
func (h *history) noteLow(serial int64, refill time.Duration) {
	refill = max(refill, 0)
	for len(h.lows) > 0 && h.lows[len(h.lows)-1].refill >= refill {
		h.lows = h.lows[:len(h.lows)-1]
	}
	if len(h.lows) == oldMaxLows {
		h.thin()
	}
	h.lows = append(h.lows, low{serial, refill})
}

// thin halves the lows by giving neighbours the lowest among them. Refunds then fall
// short by a few percent of what is in use, however many calls are in flight.
func (h *history) thin() {
	step, kept := h.lows[oldMaxLows-1].refill/(oldMaxLows/2), h.lows[:1]
	for _, lo := range h.lows[1:] {
		if last := &kept[len(kept)-1]; lo.refill-last.refill <= step {
			last.serial = lo.serial
		} else {
			kept = append(kept, lo)
		}
	}
	h.lows = kept
}

// catchUp allows for what Take has charged to a bucket since its history last saw it.
// Nobody knows when that was, so it may have been just now, after all the refill.
func (a account) catchUp(serial int64, now time.Duration) {
	switch end := a.Bucket.Due(0); {
	case a.Bucket.Rate != a.rate:
		a.noteLow(serial, 0)
	case end != a.end:
		a.noteLow(serial, min(end, a.end)-now-1)
	}
}

// refund gives back what it safely can of n tokens, on an account that has been
// advanced to now. latest is the serial of the key's latest charge.
func (a account) refund(l *booking.Limit, r booking.Receipt, n, latest int64, now time.Duration) {
	if a.since == 0 || r.Serial < a.since {
		return
	}
	if w := a.Window; w != nil {
		if back := oldBackAt(l.Algorithm, l.Rate.Per, arith.Add(time.Duration(r.Start), l.Margin)); back > now {
			w.remove(back, n)
		}
		a.end = w.Due(0)
		return
	}
	b := a.Bucket
	a.catchUp(latest, now)
	later := a.lows[sort.Search(len(a.lows), func(i int) bool { return a.lows[i].serial >= r.Serial }):]
	n = min(n, -b.Tokens)
	whole, _ := arith.MulDiv(n, int64(b.Rate.Per), int64(b.Rate.N)-1, int64(b.Rate.N))
	refill := time.Duration(whole)
	if len(later) > 0 && later[0].refill < refill {
		refill = later[0].refill
		n, b.Part = arith.MulDiv(int64(refill), int64(b.Rate.N), b.Part, int64(b.Rate.Per))
	}
	b.Tokens += n
	if b.Advance(now, 0, 0) == 0 {
		b.At = now
	}
	a.end = b.Due(0)

	// Had the charge been smaller, the bucket would have been that much lower ever since.
	a.lows = a.lows[:len(a.lows)-len(later)]
	for _, lo := range later {
		a.noteLow(lo.serial, lo.refill-refill)
	}
	a.gaps = slices.DeleteFunc(a.gaps, func(g gap) bool { return g.end > a.end })
}

// correct applies a correction. A debt is a new charge, which takes the next serial.
func (a account) correct(c *booking.Correction, serial *int64, now time.Duration) {
	switch used := a.Advance(now); {
	case c.N < 0 && used > 0:
		a.refund(&c.Limit, c.Receipt, -c.N, *serial, now)
	case c.N > 0:
		l := c.Limit
		if a.Bucket != nil && used > 0 {
			l.Rate = a.Bucket.Rate // the limit may have changed since the call
		}
		a.adopt(&l, *serial, now)
		*serial++
		a.charge(&l, booking.Receipt{Serial: *serial, Start: int64(now)}, c.N, now)
	}
}

func oldBackAt(a booking.Algorithm, per, at time.Duration) time.Duration {
	return backAt(&reserve.Limit{Algorithm: reserve.Algorithm(a), Rate: arith.Rate{Per: per}}, at)
}

func segment(a booking.Algorithm, sliding time.Duration) time.Duration {
	if a != booking.SlidingWindow {
		return 0
	}
	return sliding
}
