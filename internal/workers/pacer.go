package workers

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/retry"
)

// A pacer holds back the starts of one key, or of a whole Engine: by a stated rate, a learned
// one and a pause. The zero pacer holds back nothing.
type pacer struct {
	bucket    limit.Bucket
	burst     int
	learned   *adapt.Controller // nil unless adaptive
	resume    time.Duration     // the end of a pause
	probe     retry.Probe
	deadlines container.Heap[time.Duration, *job] // of the callers of Do whom a pause would hold back
}

// set changes the stated rate, which may be unset or 0, and whether to adapt below it.
func (p *pacer) set(r sluice.Rate, burst int, adaptive bool, now time.Duration) {
	burst = max(burst, 1)
	p.bucket.Change(r, burst-p.burst, now, 0)
	p.burst = burst
	switch {
	case !adaptive:
		p.learned = nil
	case r.N == 0: // what was learned outlasts a pause
	case p.learned == nil:
		p.learned = new(adapt.New(r, now))
	default:
		p.learned.SetCeiling(r)
	}
}

// rate returns the starts a second that p now allows, or 0 if it has no rate.
func (p *pacer) rate() float64 {
	r := p.bucket.Rate
	switch {
	case r.N == 0:
		return 0
	case p.learned == nil:
		return float64(r.N) / r.Per.Seconds()
	}
	return p.learned.Rate()
}

// paused reports that p is in a pause, or has a rate of 0.
func (p *pacer) paused(now time.Duration) bool {
	return p.resume > now || p.bucket.Rate.N == 0 && p.bucket.Rate.Per > 0
}

// due returns when a job may start, or Never if time alone will not do.
func (p *pacer) due(now time.Duration) time.Duration {
	due := max(p.resume, p.probe.Opens(), p.bucket.TokenAt(p.burst))
	if p.learned != nil && due <= now { // the learned rate is below the stated one, so it is asked last
		return p.learned.Due()
	}
	return due
}

// An adaptiveCall is one call, as an adaptive pacer noted it. For any other pacer it is zero.
type adaptiveCall struct {
	controller *adapt.Controller
	call       adapt.Call
}

// end ends a call that was not refused.
func (a adaptiveCall) end(succeeded bool, now time.Duration) {
	switch {
	case a.controller == nil:
	case succeeded:
		a.controller.Accepted(now, a.call)
	default:
		a.controller.Ignore(a.call)
	}
}

// charge charges for one start.
func (p *pacer) charge(m pace.Moment) adaptiveCall {
	if p.resume > p.bucket.At {
		p.bucket.Advance(p.resume, 0, 0) // no token was late during the pause
	}
	p.bucket.Take(m.Now, 0, m.Late)
	if p.learned == nil {
		return adaptiveCall{}
	}
	return adaptiveCall{p.learned, p.learned.Start(m.Now, m.Late)}
}

// pause holds p back for d, and turns away the callers who cannot wait so long. It never
// shortens an earlier pause.
func (e *Engine) pause(p *pacer, d time.Duration) {
	if d <= 0 {
		return
	}
	p.resume = max(p.resume, arith.Add(e.now(), d))
	for p.deadlines.Len() > 0 && p.deadlines.MinKey() <= p.resume {
		j := p.deadlines.Pop()
		if e.running.Has(&j.node) {
			continue // it is looked at again if it asks for another try
		}
		if err := e.cannotWait(j); err != nil {
			e.turnAway(j, err)
		}
	}
}
