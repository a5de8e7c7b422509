package workers

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
)

// Pace is what holds back the starts of one key, or of a whole Engine: a stated rate,
// a learned one and a pause. The zero Pace holds back nothing.
type Pace struct {
	bucket  limit.Bucket
	burst   int
	resume  time.Duration     // the end of a pause
	learned *adapt.Controller // nil unless adaptive
}

// Set changes the stated rate, which may be unset or 0, and whether to adapt below it.
func (p *Pace) Set(r sluice.Rate, burst int, adaptive bool, now time.Duration) {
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

// Pause starts nothing before until. It never shortens an earlier pause.
func (p *Pace) Pause(until time.Duration) { p.resume = max(p.resume, until) }

// Rate returns the starts a second that p now allows, or 0 if it has no rate.
func (p *Pace) Rate() float64 {
	switch r := p.bucket.Rate; {
	case r.N == 0:
		return 0
	case p.learned == nil:
		return float64(r.N) / r.Per.Seconds()
	}
	return p.learned.Rate()
}

// due returns when an item may start, or arith.Never if time alone will not do.
func (p *Pace) due(now time.Duration) time.Duration {
	due := max(p.resume, p.bucket.TokenAt(p.burst))
	if p.learned != nil && due <= now {
		return p.learned.Due()
	}
	return due
}

// charge charges for one start, and notes the call if p is adaptive.
func (p *Pace) charge(m pace.Moment, call *adapt.Call) {
	if p.resume > p.bucket.At {
		p.bucket.Advance(p.resume, 0, 0) // no token was late during the pause
	}
	p.bucket.Take(m.Now, 0, m.Late)
	if p.learned != nil {
		*call = p.learned.Start(m.Now, m.Late)
	}
}
