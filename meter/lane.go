package meter

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

const (
	closed    = -1
	tallyBits = 11
	maxTally  = 1<<tallyBits - 1
	laneSpan  = 1<<(62-tallyBits) - 1 // the most steps since start, and in use
)

// A lane lets callers take from a Meter's bucket without its mutex. While the
// lane is open it holds the whole balance in one word, as the moment at which the
// bucket is full again. Whoever locks the Meter closes the lane, and moves the
// balance back to the ledger.
//
// Moments are counted from start in steps so fine that a nanosecond and a token
// are both a whole number of them. The balance therefore moves either way without
// rounding, and the lane decides just as the ledger would.
type lane struct {
	start, end     time.Duration // past end, a moment would not fit
	nano, token    int64         // in steps
	step           int64         // in the units of a balance's Part
	burst, maxUsed int64
	_              [8]byte // the fields above fill a cache line that is only read

	// word is the moment, or closed. Its low bits add up the small costs taken,
	// which spares them a second atomic operation for the Meter's Stats.
	word atomic.Int64
	_    [56]byte
}

// newLane returns a closed lane for l. It returns nil for a window, a pause, a
// bucket that takes weeks to fill, and steps so fine that it would not last a second.
func newLane(l *sluice.Limit, now time.Duration) *lane {
	gcd := int64(l.Rate.N)
	for rest := int64(l.Rate.Per); rest != 0; {
		gcd, rest = rest, gcd%rest
	}
	nano, token := int64(l.Rate.N)/gcd, int64(l.Rate.Per)/gcd
	if l.Algorithm != sluice.TokenBucket || nano == 0 || nano > laneSpan/int64(time.Second) || int64(l.Burst) > laneSpan/token {
		return nil
	}
	ln := &lane{
		start: now, end: arith.Add(now, time.Duration(laneSpan/nano)),
		nano: nano, token: token, step: gcd,
		burst: int64(l.Burst), maxUsed: laneSpan / token,
	}
	ln.word.Store(closed)
	return ln
}

// takeInLane takes n tokens if they are there. If it has not decided, the ledger must.
func (m *Meter) takeInLane(n int64) (ok, decided bool) {
	ln := m.lane.Load()
	if ln == nil || n > ln.burst {
		return false, false
	}
	tally := n
	if n > maxTally/16 {
		tally = 0
	}
	usable := func(word int64) bool { return word&maxTally+tally < maxTally } // so not closed
	for word := ln.word.Load(); usable(word); {
		now := m.clock.Now()
		if now > ln.end {
			break
		}
		moment := int64(now-ln.start) * ln.nano
		latest := moment + (ln.burst-n)*ln.token
		// Only a clock read after the word may refuse. Against a newer word, an
		// old reading would make the bucket look emptier than it ever was.
		if word>>tallyBits > latest {
			return false, true
		}
		for ; usable(word) && word>>tallyBits <= latest; word = ln.word.Load() {
			fullAt := max(word>>tallyBits, moment) + n*ln.token
			if ln.word.CompareAndSwap(word, fullAt<<tallyBits+word&maxTally+tally) {
				if tally == 0 {
					m.admitted.Add(uint64(n))
				}
				return true, true
			}
		}
	}
	return false, false
}

// closeLane moves the lane's balance and tally to the Meter, if it is open.
func (m *Meter) closeLane() {
	ln := m.lane.Load()
	if ln == nil || ln.word.Load() == closed {
		return
	}
	word := ln.word.Swap(closed)
	m.stats.Admitted += uint64(word & maxTally)
	// The balance is given as it would have stood at start, all in debt.
	used := (word>>tallyBits + ln.token - 1) / ln.token
	m.ledger.bucket.Balance = arith.Balance{Tokens: -used, Part: (used*ln.token - word>>tallyBits) * ln.step, At: ln.start}
}

// openLane puts the ledger's balance in the lane, if there is one and it fits.
// What a change of rate left of a step is dropped: it could never tip a decision.
func (m *Meter) openLane() {
	ln, b := m.lane.Load(), &m.ledger.bucket.Balance
	if ln == nil || -b.Tokens > ln.maxUsed {
		return
	}
	if b.At > ln.end {
		ln = newLane(&m.ledger.limit, b.At)
		m.lane.Store(ln)
	}
	ln.word.Store((int64(b.At-ln.start)*ln.nano - b.Tokens*ln.token - b.Part/ln.step) << tallyBits)
}
