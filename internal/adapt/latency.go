package adapt

import "math"

const gaugeCalls = 8

var (
	slow     = 1.6
	overdue  = 4.0
	drainTo  = 0.7
	fillTo   = 1.25
	slowDebt = 6.0
)

type latency struct {
	mean, samples float64
	base          float64
	gauged        int
	unsent        int
	draining      bool
	before        float64
	excess        float64
	flying, took  float64
	capacity      float64
	from          int64
}

func (l *latency) takeGauge() bool {
	if l.unsent == 0 {
		return false
	}
	l.unsent--
	return true
}

func (l *latency) returnGauge(call Call) {
	if call.gauge {
		l.unsent++
	}
}

func (c *Controller) timeAnswer(call Call, took float64) {
	l := &c.latency
	l.samples = min(l.samples+1, 32)
	l.mean += (took - l.mean) / l.samples
	if call.gauge && call.seq > l.from {
		l.gauged++
		l.base += (took - l.base) / float64(l.gauged)
		if l.gauged == gaugeCalls-1 && l.draining {
			l.draining = false
			if l.base > l.before*fillTo {
				c.window = unbounded()
			} else {
				slots := l.capacity * l.base
				c.window.cut(slow*slots, max(1, math.Round(fillTo*slots)), 0)
			}
		}
		return
	}
	if l.draining || call.seq <= l.from || l.gauged < gaugeCalls/2 {
		return
	}
	base := max(l.base, 0.005)
	l.excess += min(took/base, overdue) - slow
	l.flying += float64(call.flying)
	l.took += took
	switch {
	case l.excess <= 0:
		l.excess, l.flying, l.took = 0, 0, 0
	case l.excess > slowDebt+math.Sqrt(float64(c.flying)):
		capacity := l.flying / l.took
		*l = latency{mean: l.mean, samples: l.samples, before: base, capacity: capacity, draining: true, unsent: gaugeCalls, from: c.sent}
		c.window.value = max(1, math.Round(drainTo*capacity*base))
	}
}
