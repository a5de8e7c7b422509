package meter

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

const (
	closed    = -1 // the word, while the ledger has the balance
	tallyBits = 11 // the low bits of the word, which count tokens taken
	maxTally  = 1<<tallyBits - 1
	maxSteps  = 1<<(62-tallyBits) - 1 // the most steps since start, and in use
)

// A fastPath lets callers take from a Meter's bucket without its mutex. While it is
// open it holds the whole balance in one word, as the moment at which the bucket is
// full again. Whoever locks the Meter closes it, and moves the balance to the ledger.
//
// Moments are counted from start in steps so fine that a nanosecond and a token are
// both a whole number of them: at 3/s, a nanosecond is 3 steps and a token 10^9. The
// balance therefore moves either way without rounding, and both decide alike.
type fastPath struct {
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

// newFastPath returns a closed fast path for l. It returns nil for a window, a pause, a
// bucket that takes weeks to fill, and steps so fine that it would not last a second.
func newFastPath(l *sluice.Limit, now time.Duration) *fastPath {
	gcd := int64(l.Rate.N)
	for rest := int64(l.Rate.Per); rest != 0; {
		gcd, rest = rest, gcd%rest
	}
	nano, token := int64(l.Rate.N)/gcd, int64(l.Rate.Per)/gcd
	overflows := nano > maxSteps/int64(time.Second) || int64(l.Burst) > maxSteps/token
	if l.Algorithm != sluice.TokenBucket || nano == 0 || overflows {
		return nil
	}
	fp := &fastPath{
		start: now, end: arith.Add(now, time.Duration(maxSteps/nano)),
		nano: nano, token: token, step: gcd,
		burst: int64(l.Burst), maxUsed: maxSteps / token,
	}
	fp.word.Store(closed)
	return fp
}

// takeFast takes n tokens if they are there. If it has not decided, the ledger must.
func (m *Meter) takeFast(n int64) (ok, decided bool) {
	fp := m.fast.Load()
	if fp == nil || n > fp.burst {
		return false, false
	}
	tally := n
	if n > maxTally/16 { // it would soon fill the tally, so it is counted apart
		tally = 0
	}
	// A word is usable if its tally has room. That of a closed word is full.
	usable := func(word int64) bool { return word&maxTally+tally < maxTally }
	for word := fp.word.Load(); usable(word); {
		now := m.loop.Now()
		if now > fp.end {
			break
		}
		moment := int64(now-fp.start) * fp.nano
		latest := moment + (fp.burst-n)*fp.token // n fits if the bucket is full again by then
		// Only a clock read after the word may refuse. Against a newer word, an
		// old reading would make the bucket look emptier than it ever was.
		if word>>tallyBits > latest {
			return false, true
		}
		for ; usable(word) && word>>tallyBits <= latest; word = fp.word.Load() {
			fullAt := max(word>>tallyBits, moment) + n*fp.token
			if fp.word.CompareAndSwap(word, fullAt<<tallyBits+word&maxTally+tally) {
				if tally == 0 {
					m.admitted.Add(uint64(n))
				}
				return true, true
			}
		}
	}
	return false, false
}

// closeFastPath moves the fast path's balance and tally to the Meter, if it is open.
func (m *Meter) closeFastPath() {
	fp := m.fast.Load()
	if fp == nil || fp.word.Load() == closed {
		return
	}
	word := fp.word.Swap(closed)
	m.stats.Admitted += uint64(word & maxTally)
	// Convert the time at which the bucket is full into a negative balance, dated start.
	used := (word>>tallyBits + fp.token - 1) / fp.token
	m.ledger.bucket.Balance = arith.Balance{Tokens: -used, Part: (used*fp.token - word>>tallyBits) * fp.step, At: fp.start}
}

// openFastPath puts the ledger's balance in the fast path, if there is one and it fits.
// What a change of rate left of a step is dropped: it could never tip a decision.
func (m *Meter) openFastPath() {
	fp, b := m.fast.Load(), &m.ledger.bucket.Balance
	if fp == nil || -b.Tokens > fp.maxUsed {
		return
	}
	if b.At > fp.end {
		fp = newFastPath(&m.ledger.limit, b.At)
		m.fast.Store(fp)
	}
	fp.word.Store((int64(b.At-fp.start)*fp.nano - b.Tokens*fp.token - b.Part/fp.step) << tallyBits)
}
