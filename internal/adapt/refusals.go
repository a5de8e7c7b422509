package adapt

import (
	"math"
	"time"
)

const (
	// breather is how long nothing is sent after a cut. A window that was overrun stays
	// full for a moment, and the refusals of that moment would cause cut after cut.
	breather = 0.25
	// holdPerPause is how many times longer a rate is held than the Retry-After that
	// overrunning it cost, which keeps such pauses to a twelfth of the time.
	holdPerPause = 12
)

// ledger counts what the upstream took, and in what time. Its clock leaves out the time
// in which there was nothing to send, which says nothing of the limit.
type ledger struct {
	busy    float64 // that clock
	refused int64
	mark    mark  // the refusal behind the last cut
	cutAt   int64 // the last call that was sent before that cut

	recent, recentSpan float64 // calls accepted, and in what time; both fade over a minute

	usualFlying float64 // mean calls in flight, as accepted calls started
	leastFlying float64 // and the least, among the refusals that are not yet forgiven
}

// mark is the ledger as it stood when a call was sent.
type mark struct {
	busy          float64
	sent, refused int64
}

func (l *ledger) pass(dt float64) {
	kept := math.Exp(-dt / minute)
	l.busy += dt
	l.recent *= kept
	l.recentSpan = l.recentSpan*kept + (1-kept)*minute
}

func (l *ledger) accept(call Call) {
	l.recent++
	l.usualFlying += (float64(call.flying) - l.usualFlying) / min(l.recent, samples)
}

// hold is how long to stay under a limit just found. Early guesses are not held for long.
func (l *ledger) hold() float64 { return min(longestHold, l.busy/2) }

// closure is a spell in which the upstream refuses everything: it is down, or its
// window is used up.
type closure struct {
	gap    float64 // between probes; 0 while the upstream is open
	since  time.Duration
	lasted float64 // how long it is known to have lasted
}

func (c *closure) active() bool { return c.gap > 0 }

// weighRefusal forgives a refusal, or answers it with a cut.
func (c *Controller) weighRefusal(now time.Duration, call Call, wait float64) {
	l := &c.ledger
	l.refused++
	if call.seq <= l.cutAt {
		return
	}
	if c.closure.active() {
		c.probeLater(now, wait)
		return
	}
	if c.noise.debt == 0 || float64(call.flying) < l.leastFlying {
		l.leastFlying = float64(call.flying)
	}
	// A pause of a second costs too much to forgive. And steady refusals are put to
	// the test once a minute, or a ceiling just over the limit would pass for noise.
	span := call.busy - l.mark.busy
	if c.noise.refuse(c.allowed(), c.rate.uncut()) && wait < 1 && (span < minute || !c.noise.steady()) {
		return
	}

	// Calls still in flight count as accepted, since refusals come back sooner.
	sent := float64(call.seq - l.mark.sent)
	accepted := sent - float64(l.refused-l.mark.refused)
	// Crowded: several were refused, each with more calls in flight than is usual.
	crowded := c.noise.debt > 1 && l.usualFlying > 0 && l.leastFlying > l.usualFlying+0.5
	l.mark, l.cutAt, c.noise.debt = mark{call.busy, call.seq, l.refused}, c.sent, 0
	switch {
	case wait > 1 || accepted <= sent/10:
		c.closure.since = now
		c.probeLater(now, wait)
	case crowded && l.leastFlying-1 < c.window.value:
		c.window.cut(l.leastFlying, l.leastFlying-1, l.hold())
	default:
		if span < horizon { // so short that the tokens earned in the last pause matter
			span += wait / 2 // Retry-After is rounded up to whole seconds
		}
		// The mean over a span of fast growth is far under the limit: at most halve.
		from := c.allowed()
		estimate := max(accepted/span, from/2)
		// A bucket saves what we left unused, so the mean is its limit. A window saves nothing:
		// after a quiet span, its limit is nearer the latest rate. We cannot tell which this is.
		if span > horizon && !c.noise.steady() {
			estimate = (estimate + from) / 2
		}
		c.cutRate(from, estimate)
		c.breathe(now)
	}
}

// breathe puts off the next call. The upstream earns tokens meanwhile, so the ledger's clock runs.
func (c *Controller) breathe(now time.Duration) {
	next := max(c.next, after(now, breather))
	c.ledger.pass((next - c.next).Seconds())
	c.next = next
}

// cutRate lowers the rate to just under an estimate of the limit. The refusals were
// not for too many calls in flight, so the window is lifted.
func (c *Controller) cutRate(from, estimate float64) {
	c.rate.cut(from, min(from, estimate)*(1-margin), c.ledger.hold())
	c.clampRate()
	c.window = unbounded()
}

// probeLater spaces probes by half of the closure so far, so that finding its end
// wastes at most a third of the time.
func (c *Controller) probeLater(now time.Duration, wait float64) {
	elapsed := (now - c.closure.since).Seconds()
	c.closure.lasted = elapsed + max(0, wait-1)
	c.closure.gap = min(minute, max(elapsed/2, 2/c.rate.value))
	c.ledger.cutAt = c.sent
	c.next = max(c.next, after(now, c.closure.gap))
}

// reopen ends a closure. If a short window was used up, the limit is the mean rate with
// the closure counted in. After an outage, or a window of a minute, it is what the
// minute before gave. Neither is much too high in the other case, so take the higher.
func (c *Controller) reopen(now time.Duration) {
	l, lasted := &c.ledger, c.closure.lasted
	if l.recent >= 2 { // otherwise only this probe was ever accepted, and there is no rate to go by
		proven := l.recent / minute
		l.pass(lasted)
		c.cutRate(c.rate.value, max(proven, l.recent/l.recentSpan))
		if lasted > 1 { // a long window hides an overrun until it is used up, so do not hurry
			c.rate.speed = margin / minute
			pause := min((c.pausedUntil - c.closure.since).Seconds(), minute)
			c.rate.hold = max(c.rate.hold, min(holdPerPause*pause, 2*l.busy)) // an early guess is held less
		}
	}
	l.mark, l.cutAt = mark{l.busy, c.sent, l.refused}, c.sent
	c.closure = closure{}
	c.next = max(c.pausedUntil, min(c.next, max(now, after(c.last, c.interval()))))
}
