package adapt

import (
	"math"
	"time"
)

var (
	deepestCut  = 0.6
	mostNoise   = 0.07
	payback     = 100.0
	pauseBack   = 25.0
	longestHold = 30.0
	fade        = 0.9
	noiseSpan   = 10.0
	noiseK      = 2.0
	allowK      = 2.5
	keep        = 0.5
	minDebt     = 1.0
)

type refusals struct {
	busy           float64
	recent, weight float64
	count          int64
	mark           mark
	cutAt          int64
	run, quiet     float64
	debt           float64
	crowd          float64
	leastFlying    int32
	gap            float64
	closedAt       time.Duration
	closedFor      float64
}

type mark struct {
	busy       float64
	seq, count int64
}

func (r *refusals) closed() bool { return r.gap > 0 }

func (r *refusals) pass(dt float64) {
	kept := math.Exp(-dt / minute)
	r.busy += dt
	r.recent *= kept
	r.weight = r.weight*kept + (1-kept)*minute
}

func (r *refusals) noise() float64 { return min(mostNoise, noiseK/max(r.quiet, r.run)) }

func (c *Controller) countAccepted(call Call) {
	r := &c.refusals
	r.recent++
	r.run++
	r.debt = max(0, r.debt-allowK*r.noise())
	r.crowd += (float64(call.flying) - r.crowd) / min(r.recent, 32)
}

func (c *Controller) countRefused(now time.Duration, call Call, wait float64) {
	r := &c.refusals
	here := mark{call.busy, call.seq, r.count + 1}
	r.count++
	if call.seq <= r.cutAt {
		return
	}
	if r.closed() {
		c.close(now, wait)
		return
	}
	if r.run > 0 {
		r.quiet, r.run = max(r.run, r.quiet*fade), 0
	}
	if r.debt == 0 || call.flying < r.leastFlying {
		r.leastFlying = call.flying
	}
	tolerance := minDebt + math.Sqrt(noiseSpan*c.allowed()*r.noise())
	if r.debt++; r.debt < tolerance && wait == 0 {
		return
	}
	sent := float64(here.seq - r.mark.seq)
	accepted := sent - float64(here.count-r.mark.count)
	span := here.busy - r.mark.busy
	hold := min(longestHold, payback*r.debt/c.allowed()+pauseBack*wait)
	crowded := wait <= 1 && r.debt > 1 && float64(r.leastFlying) > r.crowd+0.5 && r.leastFlying > 1 && r.crowd > 0
	r.mark, r.cutAt, r.debt = here, c.sent, 0
	switch from := c.allowed(); {
	case wait > 1 || accepted <= sent/10:
		r.closedAt = now
		c.close(now, wait)
	case crowded && float64(r.leastFlying-1) < c.window.value:
		c.latency.draining = false
		c.window.cut(float64(r.leastFlying), float64(r.leastFlying-1), hold)
	default:
		if !c.latency.draining {
			c.window = unbounded()
		}
		c.rate.cut(from, min(from, max(accepted/span, from*deepestCut))*(1-margin), hold)
		c.clampRate()
	}
}

func (c *Controller) close(now time.Duration, wait float64) {
	r := &c.refusals
	since := (now - r.closedAt).Seconds()
	r.closedFor = since + max(0, wait-1)
	r.gap = min(minute, max(since/2, 2/c.rate.value))
	r.cutAt = c.sent
	c.next = max(c.next, now+duration(r.gap))
}

func (c *Controller) reopen(now time.Duration) {
	r := &c.refusals
	proven := r.recent / minute
	first := r.recent < 2
	r.pass(r.closedFor)
	from := c.rate.value
	if !first {
		c.rate.cut(from, min(from, max(proven, r.recent/r.weight))*(1-margin), min(longestHold, pauseBack*r.closedFor))
		c.clampRate()
	}
	r.gap, r.cutAt, r.mark = 0, c.sent, mark{r.busy, c.sent, r.count}
	c.next = min(c.next, max(now, c.last+duration(c.interval())))
}
