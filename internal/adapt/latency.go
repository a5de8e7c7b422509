package adapt

import (
	"math"
	"time"
)

const (
	// slow is the latency, over the unloaded one, that suggests a queue. It is under 2, and
	// above the 1.5 of one call too many at a server that takes two at once.
	slow = 1.6
	// overdue is the most that one answer counts as slow, so that a long tail is no queue.
	overdue = 4.0
	// gaugeCalls is how many calls measure the unloaded latency.
	gaugeCalls = 8
	// firstGauges is how many do so at the start, when later ones may already meet a queue.
	firstGauges = 3
	// jitter is the least latency worth comparing. Below it, scheduling makes the changes.
	jitter = 0.005
)

// latency watches for a queue at the upstream. It compares each answer with gauge calls:
// the first few calls, or those sent during a drain, which meet no queue of ours.
type latency struct {
	mean float64
	// opening caps the calls in flight at those sent before the first answer, and one more for
	// each timely answer since. It keeps a first rate that is far too high from flooding a queue.
	opening  float64
	timed    int           // answers in mean, up to samples
	unloaded float64       // mean of the gauge calls answered so far
	late     float64       // see noteLateness
	gauged   int           // gauge calls answered so far
	ungauged int           // gauge calls still to be sent
	gaugedAt time.Duration // when the last one was
	from     int64         // calls up to this one were sent before the last drain

	// A slow spell lasts from the first slow answer until a drain begins, or it fades.
	excess     float64 // how much slower than slow its answers were, summed
	since      time.Duration
	answers    float64
	throughput float64 // answers a second: with a queue, all that the upstream can do

	drainTo float64 // the calls allowed in flight while it drains; otherwise 0
	before  float64 // the unloaded latency before the drain
}

// mostFlying returns the calls allowed in flight, given the window.
func (l *latency) mostFlying(window float64) float64 {
	switch {
	case l.draining():
		return l.drainTo
	case l.opening > 0:
		return min(window, l.opening)
	}
	return window
}

func (l *latency) draining() bool { return l.drainTo > 0 }
func (l *latency) rising() bool   { return l.excess >= 1 }
func (l *latency) base() float64  { return max(l.unloaded, jitter, l.late) }

// noteLateness keeps the worst recent lateness of the owner's timer, fading over dt. On
// a busy machine answers are read as late as that, which is no queue at the upstream.
func (l *latency) noteLateness(late, dt float64) { l.late = max(late, l.late/(1+dt/minute)) }

func (l *latency) takeGauge(now time.Duration) bool {
	if l.ungauged == 0 {
		return false
	}
	l.ungauged--
	l.gaugedAt = now
	return true
}

// returnGauge lets another call stand in for one that got no answer to time.
func (l *latency) returnGauge(call Call) {
	if call.gauge && call.seq > l.from {
		l.ungauged++
	}
}

// gaugesHang reports whether later calls must stand in for gauge calls that are overdue.
func (l *latency) gaugesHang(now time.Duration) bool {
	return (l.draining() || l.gauged < firstGauges-1) && now > after(l.gaugedAt, overdue*l.mean)
}

// timeAnswer takes in the latency of an accepted call.
func (c *Controller) timeAnswer(now time.Duration, call Call) {
	l, took := &c.latency, (now - call.at).Seconds()
	if l.opening == 0 {
		l.opening = float64(max(c.flying, gaugeCalls))
	}
	if !l.rising() {
		l.opening++
	}
	l.timed = min(l.timed+1, samples)
	l.mean += (took - l.mean) / float64(l.timed)
	switch {
	case call.seq <= l.from: // it met the queue that is being drained
	case call.gauge || l.gaugesHang(now):
		l.gauged++
		l.unloaded += (took - l.unloaded) / float64(l.gauged)
		if l.draining() && l.gauged == gaugeCalls-1 { // the last may be a straggler
			c.endDrain()
		}
	case !l.draining() && l.gauged >= firstGauges-1:
		c.watchForQueue(now, call, took)
	}
}

func (c *Controller) watchForQueue(now time.Duration, call Call, took float64) {
	l := &c.latency
	if l.excess == 0 {
		l.since, l.answers = now, 0
	} else {
		l.answers++
	}
	ratio := min(took/l.base(), overdue)
	if call.flying == 1 { // any queue that it met was not ours
		ratio = 1
	}
	l.excess = max(0, l.excess+ratio-slow)
	// More calls in flight bring more stragglers, so they need more evidence.
	if l.excess > overdue+math.Sqrt(c.allowed()*l.base()) {
		l.before, l.from, c.ledger.cutAt = l.base(), c.sent, c.sent
		l.excess, l.unloaded, l.gauged, l.ungauged = 0, 0, 0, gaugeCalls
		// By Little's law, the upstream serves throughput × unloaded latency at once.
		// With fewer in flight than that, none will queue.
		l.throughput = l.answers / max((now-l.since).Seconds(), jitter)
		l.drainTo = max(1, math.Round(l.throughput*l.before/slow))
	}
}

// endDrain reads the gauge calls. If they were slow too, the load was not the cause.
// Otherwise the window is set halfway between no queue and a slow one.
func (c *Controller) endDrain() {
	l := &c.latency
	l.drainTo, l.mean, l.timed = 0, l.unloaded, l.gauged
	if l.base() > slow*l.before {
		c.window = unbounded()
		return
	}
	atOnce := l.throughput * l.base()
	c.window.cut(slow*atOnce, max(1, math.Round(math.Sqrt(slow)*atOnce)), 0)
	if c.rate.uncut() { // it has doubled far past the limit
		c.rate.value = min(c.rate.value, 2*l.throughput)
		c.clampRate()
	}
}
