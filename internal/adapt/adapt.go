package adapt

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// Memory is how long the owner keeps the Controller of an idle key.
const Memory = 15 * time.Minute

const (
	// minute is the longest window in common use. A rate that has held this long is
	// proven, and no gap between calls is longer unless the ceiling is lower.
	minute = 60.0
	// samples is how many recent values a running mean or maximum stands for. A mean
	// of 32 wanders a sixth as far as one value does.
	samples = 32
	// warmUp is how long calls must wait for the rate, after a lull, before it grows
	// again. A shorter burst may fit in the upstream's own allowance, and proves nothing.
	warmUp = 1.0
)

// Controller paces the calls to one upstream. It has no clock, lock or pointer: its
// owner hands it the time, serialises access, and enforces the stated limit as well.
type Controller struct {
	ceiling float64
	rate    bound // calls a second
	window  bound // calls in flight; infinite until the upstream shows such a limit

	last, next  time.Duration // the latest start, and the earliest time for another
	pausedUntil time.Duration // the end of the longest Retry-After
	lull        float64       // how much of warmUp is left
	sent        int64
	flying      int

	ledger  ledger
	noise   noise
	closure closure
	latency latency
	items   items
}

// Call is one try. It goes from Start to exactly one of Accepted, Refused and Ignore.
type Call struct {
	at     time.Duration
	seq    int64   // counts from 1
	busy   float64 // ledger.busy when it started
	flying int32   // itself included
	paced  bool    // it waited for the rate
	full   bool    // it filled the window
	gauge  bool    // it measures the unloaded latency
}

// New returns a Controller that knows nothing but the ceiling, which is above 0.
func New(ceiling arith.Rate, now time.Duration) Controller {
	c := Controller{rate: bound{speed: math.Inf(1)}, window: unbounded(), last: now, next: now, pausedUntil: now}
	c.latency.ungauged = firstGauges
	c.SetCeiling(ceiling)
	return c
}

// SetCeiling changes the ceiling, which is above 0. What was learned below it stays.
func (c *Controller) SetCeiling(ceiling arith.Rate) {
	before := c.interval()
	c.ceiling = float64(ceiling.N) / ceiling.Per.Seconds()
	if c.rate.uncut() {
		c.rate.value = max(c.rate.value, math.Sqrt(c.ceiling))
	}
	c.clampRate()
	if c.sent > 0 && c.interval() != before {
		c.next = max(c.pausedUntil, after(c.last, c.interval()))
	}
}

// Rate returns the calls a second that the Controller now allows.
func (c *Controller) Rate() float64 {
	rate := min(c.allowed(), 1/c.closure.gap)
	if c.latency.draining() {
		return min(rate, c.latency.throughput)
	}
	return rate
}

// Due returns when the next call may start. Any answer may change that.
func (c *Controller) Due() time.Duration {
	if float64(c.flying+1) <= c.latency.mostFlying(c.window.value) {
		return c.next
	}
	// Calls that hang must not stop the rest for good.
	return max(c.next, after(c.last, max(1, overdue*c.latency.mean)))
}

// Start records a call that was due. The owner's timer was late by late, and the calls
// that came due meanwhile may follow at once.
func (c *Controller) Start(now, late time.Duration) Call {
	interval := c.interval()
	from := max(c.next, now-late)
	idle := from - c.next
	c.last, c.next = now, after(from, interval)
	c.lull = min(max(c.lull+idle.Seconds()-interval, 0), warmUp)
	if c.flying == 0 && idle.Seconds() >= warmUp {
		c.latency.excess = 0 // no queue of ours outlasts a lull
	}
	c.latency.noteLateness(late.Seconds(), interval)
	c.sent++
	c.flying++
	if !c.closure.active() {
		c.ledger.pass(interval + min(idle.Seconds(), interval))
	}
	return Call{
		at: now, seq: c.sent, busy: c.ledger.busy, flying: int32(c.flying),
		paced: idle <= time.Millisecond && c.lull == 0,
		full:  float64(c.flying+1) > c.window.value,
		gauge: c.latency.takeGauge(now),
	}
}

// Accepted ends a call that succeeded, and loosens the bounds that it waited for.
func (c *Controller) Accepted(now time.Duration, call Call) {
	c.flying--
	c.items.accept(call)
	c.ledger.accept(call)
	c.noise.accept(c.rate.uncut())
	c.timeAnswer(now, call)
	if call.seq <= c.ledger.cutAt {
		return
	}
	if c.closure.active() {
		c.reopen(now)
		return
	}
	took := (now - call.at).Seconds()
	if call.paced && !c.latency.rising() && c.rate.value < c.ceiling {
		c.rate.grow(1/c.rate.value, took)
		c.clampRate()
	}
	if call.full && !c.latency.draining() {
		c.window.grow(took/c.window.value, took)
	}
}

// Ignore ends a call that says nothing of the limit, such as a cancelled one.
func (c *Controller) Ignore(call Call) {
	c.flying--
	c.latency.returnGauge(call)
}

// Refused ends a call that the upstream turned away. wait is the Retry-After that the
// owner obeys, or 0 if none was named. item is the record of the item that was tried,
// or nil if it has none.
func (c *Controller) Refused(now time.Duration, call Call, wait time.Duration, item *History) Verdict {
	c.Ignore(call)
	if wait > 0 {
		c.pausedUntil = max(c.pausedUntil, arith.Add(now, wait))
		c.next = max(c.next, c.pausedUntil)
	}
	if item == nil {
		item = new(History)
	}
	verdict, atFault := c.judge(call, item)
	if !atFault {
		probe := c.closure.active() && call.seq > c.ledger.cutAt
		verdict.UsesAttempt = probe && c.closure.gap >= minute
		if probe && !verdict.UsesAttempt && wait == 0 {
			// A dozen bad items in a row look like an outage, so each probe tries another.
			verdict.Behind = max(verdict.Behind, 1<<mostDoublings)
		}
		c.weighRefusal(now, call, wait.Seconds())
	}
	return verdict
}

// allowed is the calls a second that the rate and the window let through together.
func (c *Controller) allowed() float64 {
	return min(c.rate.value, math.Floor(c.window.value)/c.latency.mean)
}

// interval is the time between two starts.
func (c *Controller) interval() float64 { return max(1/c.rate.value, c.closure.gap) }

func (c *Controller) clampRate() { c.rate.value = min(max(c.rate.value, 1/minute), c.ceiling) }

// after returns t plus so many seconds, or arith.Never if that overflows.
func after(t time.Duration, seconds float64) time.Duration {
	if seconds >= arith.Never.Seconds() {
		return arith.Never
	}
	return arith.Add(t, time.Duration(math.Round(seconds*float64(time.Second))))
}
