// Package adapt learns an upstream's limit from its answers.
package adapt

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// Memory is how long the owner keeps the Controller of an idle key.
const Memory = 15 * time.Minute

const (
	// minute is the longest window in common use, in seconds. A rate that has held
	// this long is proven, and no gap between calls is longer unless the ceiling is lower.
	minute = 60.0
	// warmUp is how long, in seconds, calls must wait for the rate after a lull
	// before it grows again. A shorter burst fits in the upstream's own allowance.
	warmUp = 1.0
)

// Controller paces the calls to one upstream. It has no clock, lock or pointer: its
// owner hands it the time, serialises access, and enforces the ceiling's own Burst.
type Controller struct {
	ceiling float64
	rate    bound // calls a second
	window  bound // calls in flight; infinite until the upstream shows such a limit

	last, next time.Duration // the latest start, and the earliest time for another
	lull       float64       // seconds of waiting for the rate still needed before it grows
	sent       int64
	flying     int

	refusals refusals
	latency  latency
	items    items
}

// Call is one try. It goes from Start to exactly one of Accepted, Refused and Ignore.
type Call struct {
	at     time.Duration
	seq    int64   // counts from 1
	busy   float64 // refusals.busy when it started
	flying int32   // with itself
	paced  bool    // it waited for the rate
	full   bool    // it filled the window
	gauge  bool    // it measures the unloaded latency
}

// New returns a Controller that knows nothing but the ceiling, which is above 0.
func New(ceiling arith.Rate, now time.Duration) Controller {
	c := Controller{ceiling: perSecond(ceiling), window: unbounded(), last: now, next: now}
	c.rate = bound{value: min(c.ceiling, math.Sqrt(c.ceiling)), speed: math.Inf(1)}
	c.latency.unsent = gaugeCalls
	return c
}

// SetCeiling changes the ceiling, which is above 0. What was learned below it stays.
func (c *Controller) SetCeiling(ceiling arith.Rate) {
	before := c.interval()
	c.ceiling = perSecond(ceiling)
	if math.IsInf(c.rate.speed, 1) {
		c.rate.value = max(c.rate.value, math.Sqrt(c.ceiling))
	}
	c.clampRate()
	if c.sent > 0 && c.next <= arith.Add(c.last, duration(before)) { // not in a pause
		c.next = arith.Add(c.last, duration(c.interval()))
	}
}

// Rate returns the calls a second that the Controller now allows.
func (c *Controller) Rate() float64 { return min(1/c.interval(), c.allowed()) }

// allowed is what the rate and the window let through together.
func (c *Controller) allowed() float64 {
	return min(c.rate.value, math.Floor(c.window.value)/c.latency.mean)
}

// Due returns when the next call may start. An answer may bring that forward.
func (c *Controller) Due(time.Duration) time.Duration {
	if float64(c.flying+1) <= c.window.value {
		return c.next
	}
	// Calls that hang must not stop the rest for good.
	return max(c.next, arith.Add(c.last, duration(max(1, overdue*c.latency.mean))))
}

// Start records a call that was due. The owner's timer was late by late, and the calls
// that came due meanwhile may follow at once.
func (c *Controller) Start(now, late time.Duration) Call {
	interval := c.interval()
	from := max(c.next, now-late)
	idle := (from - c.next).Seconds()
	c.last, c.next = now, arith.Add(from, duration(interval))
	c.lull = min(max(c.lull+idle-interval, 0), warmUp)
	c.sent++
	c.flying++
	if !c.refusals.closed() {
		c.refusals.pass(interval + min(idle, interval))
	}
	return Call{
		at: now, seq: c.sent, busy: c.refusals.busy, flying: int32(c.flying),
		paced: idle == 0 && c.lull == 0,
		full:  float64(c.flying+1) > c.window.value,
		gauge: c.latency.takeGauge(),
	}
}

// Accepted ends a call that succeeded, and loosens the bounds that it waited for.
func (c *Controller) Accepted(now time.Duration, call Call) {
	c.flying--
	c.items.accept(call)
	c.timeAnswer(call, (now - call.at).Seconds())
	c.countAccepted(call)
	if call.seq <= c.refusals.cutAt {
		return
	}
	if c.refusals.closed() {
		c.reopen(now)
		return
	}
	trip := max(c.latency.mean, shortestTrip)
	if call.paced && c.rate.value < c.ceiling {
		c.rate.grow(1/c.rate.value, trip)
		c.clampRate()
	}
	if call.full && !c.latency.draining {
		c.window.grow(c.latency.mean/c.window.value, trip)
	}
}

// Ignore ends a call that says nothing of the limit, such as a cancelled one.
func (c *Controller) Ignore(_ time.Duration, call Call) {
	c.flying--
	c.latency.returnGauge(call)
}

// Refused ends a call that the upstream turned away. wait is the Retry-After that the
// owner obeys, or 0 if none was named; item is the record of the item that was tried,
// or nil if it has none.
func (c *Controller) Refused(now time.Duration, call Call, wait time.Duration, item *History) Verdict {
	c.Ignore(now, call)
	c.next = max(c.next, arith.Add(now, max(wait, 0)))
	if item == nil {
		item = new(History)
	}
	verdict, suspect := c.items.refuse(call, item, c.flying)
	if !suspect {
		verdict.UsesAttempt = c.refusals.gap >= minute && call.seq > c.refusals.cutAt
		c.countRefused(now, call, wait.Seconds())
	}
	return verdict
}

// interval is the time between two starts, in seconds.
func (c *Controller) interval() float64 { return max(1/c.rate.value, c.refusals.gap) }

func (c *Controller) clampRate() { c.rate.value = min(max(c.rate.value, 1/minute), c.ceiling) }

func perSecond(r arith.Rate) float64 { return float64(r.N) / r.Per.Seconds() }

// duration rounds seconds to a Duration, saturating.
func duration(seconds float64) time.Duration {
	if seconds >= arith.Never.Seconds() {
		return arith.Never
	}
	return time.Duration(math.Round(seconds * 1e9))
}
