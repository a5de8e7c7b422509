package retry

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
)

const (
	shortestGuess = time.Millisecond
	longestGuess  = time.Minute
	// answerTime is how long the others wait for the answer to a call that went alone.
	answerTime = time.Second
)

// A Probe is the rule for refusals that name no time. Such a refusal may mean that one call
// came too soon, that one item is bad, or that everything is banned for minutes. The Probe
// tells them apart by what happens to the next calls:
//
//	refusals in a row   pause                    the next call
//	1                   one interval             is the retry
//	2                   twice that               is a fresh one, so a bad item cannot make the pause grow
//	3 and more          doubling up to a minute  is fresh, and goes alone, so a ban costs one refusal a pause
//
// Its owner does the pausing and the locking. The zero Probe holds back nothing.
type Probe struct {
	round    Round
	refusals int           // in a row
	pause    time.Duration // the latest
	alone    bool          // calls go one at a time, until one is answered
	opens    time.Duration // when the others stop waiting for that answer
}

// A Round names the calls that started between two pauses.
type Round uint32

// Opens returns the time before which no call may start, because one has gone alone.
func (p *Probe) Opens() time.Duration { return p.opens }

// Alone reports whether the next call goes alone.
func (p *Probe) Alone() bool { return p.alone }

// Refusing reports whether there has been a refusal since the last success.
func (p *Probe) Refusing() bool { return p.refusals > 0 }

// WantsFresh reports whether a fresh call should go ahead of the retries. That ends when the
// pause has reached a minute: in a ban that never ends, some call must use up its Attempts.
func (p *Probe) WantsFresh() bool { return p.refusals >= 2 && p.pause < longestGuess }

// Start notes that a call starts. Exactly one of Succeeded, Ended and Refused ends it.
func (p *Probe) Start(now time.Duration) Round {
	if p.alone {
		p.opens = now + answerTime
	}
	return p.round
}

// SendAlone has the next call go alone, whatever becomes of those that have started.
func (p *Probe) SendAlone() { p.round, p.alone, p.opens = p.round+1, true, 0 }

// Succeeded ends a call that the upstream accepted.
func (p *Probe) Succeeded(r Round) {
	p.refusals, p.pause = 0, 0
	p.Ended(r)
	if r == p.round {
		p.alone = false
	}
}

// Ended ends a call that showed nothing: it failed for another reason, or was not sent, or
// its refusal named a time.
func (p *Probe) Ended(r Round) {
	if r == p.round {
		p.opens = 0
		p.alone = p.alone && p.Refusing()
	}
}

// Refused ends a call whose refusal named no time, and returns how long to pause. rate is the
// fastest limit on calls, or zero if there is none. freshWaiting says whether a call is waiting
// for its first try.
//
// A call that started before the latest pause was refused for the same reason, and adds none.
func (p *Probe) Refused(r Round, rate arith.Rate, freshWaiting bool) time.Duration {
	if r != p.round {
		return 0
	}
	p.round++
	p.refusals++
	p.alone, p.opens = p.refusals >= 3, 0

	interval := max(rate.Per/time.Duration(max(rate.N, 1)), shortestGuess)
	p.pause = max(min(arith.Add(p.pause, p.pause), longestGuess), interval)
	if p.refusals >= 2 && !freshWaiting { // a lone caller would spend all its Attempts within milliseconds
		p.pause = max(p.pause, time.Second)
	}
	return p.pause
}
