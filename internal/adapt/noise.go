package adapt

import "math"

const (
	// mostNoise is the largest share of calls that is taken to be refused at random, as by
	// one dead backend in six.
	mostNoise = 0.2
	// noiseCalls is how many calls that share is averaged over: enough to hold
	// several refusals at 1%.
	noiseCalls = 300
)

// noise tells refusals that mean a limit from those that come at any rate. Each refusal
// adds 1 to a debt, and accepted calls pay it off twice as fast as noise runs it up.
type noise struct {
	debt  float64
	share float64 // of recent calls, those that began a run of refusals
	run   float64 // calls accepted since the last refusal
	quiet float64 // the longest recent run of them
}

// level returns the share of calls that seem to be refused at random. The longest of n
// gaps between random refusals is about ln(n) times their mean, so one long quiet run
// shows that there is little noise, however many calls a limit has refused since.
//
// Before the first cut there are too few calls to go by, so it assumes the worst. The
// rate is doubling then, and a real limit soon refuses far more.
func (n *noise) level(starting bool) float64 {
	level := min(mostNoise, math.Log(samples)/max(n.quiet, n.run))
	if starting {
		return level
	}
	return min(level, n.share)
}

func (n *noise) accept(starting bool) {
	n.run++
	n.share -= n.share / noiseCalls
	if n.debt > 0 {
		n.debt = max(0, n.debt-2*n.level(starting))
	}
}

// refuse counts a refusal, and reports whether noise still explains the debt: it may
// reach one refusal, plus the standard deviation of a horizon's noise at this rate.
func (n *noise) refuse(rate float64, starting bool) (forgiven bool) {
	if n.run > 0 {
		n.share += 1.0 / noiseCalls
		n.quiet, n.run = max(n.run, n.quiet-n.quiet/samples), 0
	}
	n.debt++
	return n.debt <= 1+math.Sqrt(horizon*rate*n.level(starting))
}

// steady reports whether more than about one call in a hundred is being refused.
func (n *noise) steady() bool { return n.share > 0.01 }
