package keeper

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/retry"
)

const (
	// longestGuess is the longest pause for refusals that name no time.
	longestGuess = time.Minute
	// probeGrace is added to twice the time that an answer last took to come. A call that
	// has run for longer than that was most likely let in.
	probeGrace = 100 * time.Millisecond
)

// feedback is what the upstream's answers have taught a Keeper. As the Gate of its line,
// it holds back calls for which the stated limits have room.
type feedback struct {
	started uint64 // calls so far
	flying  int

	learner  *adapt.Controller // nil unless adaptive
	lastCall time.Duration     // when the learner last heard of one

	refusals   retry.Probe
	probe      probe
	allowances allowances
	dials      firstDials
	// alwaysDials says that the last call to end had a connection for itself alone.
	alwaysDials bool
}

// A probe is one call that goes ahead of the others when nobody knows how many will be
// let in: after a ban's pause, and after the reset of an allowance that ran out. A ban
// that lasts then costs one refusal a pause, and not a Burst.
type probe struct {
	wanted  bool
	through uint64 // the last call that started before it was wanted
	grace   time.Duration
	until   time.Duration // when the others stop waiting for its answer; 0 if it has yet to go
}

// waiting reports whether the next call to start is the probe.
func (p *probe) waiting() bool { return p.wanted && p.until == 0 }

// wantProbe makes the next call a probe. s has just ended, and shows how long an answer takes.
func (f *feedback) wantProbe(now time.Duration, s *sent) {
	f.probe = probe{wanted: true, through: f.started, grace: 2*(now-s.at) + probeGrace}
}

// sent is what feedback knows of one call.
type sent struct {
	number uint64
	at     time.Duration
	round  retry.Round
	call   adapt.Call
}

// active reports whether an answer could change when the next call is due.
func (f *feedback) active() bool {
	return f.learner != nil || f.probe.wanted || f.refusals.Alone() || len(f.allowances) > 0
}

func (f *feedback) idle(now time.Duration) bool {
	return f.flying == 0 && f.allowances.spentUntil(math.MaxInt) <= now &&
		(!f.refusals.Refusing() || now-f.lastCall >= 2*longestGuess) &&
		(f.learner == nil || f.started == 0 || now-f.lastCall >= adapt.Memory)
}

// Due implements line.Gate.
func (f *feedback) Due(now time.Duration) (at time.Duration, reason string) {
	switch reset := f.allowances.spentUntil(f.flying); {
	case reset > now:
		return reset, "the reset of what the upstream says is left"
	case f.refusals.Opens() > now:
		return f.refusals.Opens(), "the answer to the first call after a pause"
	case f.probe.until > now:
		return f.probe.until, "the answer to the first call after a pause"
	case f.dials.pending > 0 && now >= f.dials.late:
		return arith.Never, "the first calls to get their connections"
	case f.learner != nil:
		return f.learner.Due(), "the rate that it has learned"
	}
	return now, ""
}

// Room implements line.Gate.
func (f *feedback) Room(now, span time.Duration) int {
	room := math.MaxInt32
	if f.probe.waiting() || f.refusals.Alone() {
		room = 1
	}
	for _, a := range f.allowances {
		if a.until > now {
			room = min(room, a.left-f.flying)
		}
	}
	if f.learner != nil {
		room = int(min(float64(room), 1+f.learner.Rate()*span.Seconds()))
	}
	return max(room, 1)
}

// Probe implements line.Gate. Each process probes a ban by itself.
func (f *feedback) Probe() time.Duration { return 0 }

func (f *feedback) start(m pace.Moment) sent {
	f.started++
	f.flying++
	s := sent{number: f.started, at: m.Now, round: f.refusals.Start(m.Now)}
	if f.probe.waiting() {
		f.probe.until = arith.Add(m.Now, f.probe.grace)
	}
	if f.learner != nil {
		s.call, f.lastCall = f.learner.Start(m.Now, m.Late), m.Now
	}
	return s
}

// unsent ends a call that never left.
func (f *feedback) unsent(s *sent) {
	f.flying--
	f.refusals.Ended(s.round)
	if s.number == f.started && s.number > f.probe.through {
		f.probe.until = 0
	}
	if f.learner != nil {
		f.learner.Ignore(s.call)
	}
}

// landed ends a call that left.
func (f *feedback) landed(now time.Duration) {
	f.flying--
	f.lastCall = now
	if len(f.allowances) > 0 {
		f.allowances.spend(now)
	}
}

// answered ends a call that was not refused.
func (f *feedback) answered(now time.Duration, s *sent, accepted bool) {
	f.landed(now)
	if s.number > f.probe.through {
		f.probe.wanted, f.probe.until = false, 0
	}
	if accepted {
		f.refusals.Succeeded(s.round)
	} else {
		f.refusals.Ended(s.round)
	}
	if f.allowances.spentUntil(0) > now {
		f.wantProbe(now, s)
	}
	switch {
	case f.learner == nil:
	case accepted:
		f.learner.Accepted(now, s.call)
	default:
		f.learner.Ignore(s.call)
	}
}

func (f *feedback) refused(now time.Duration, s *sent, wait time.Duration, item *adapt.History) adapt.Verdict {
	f.landed(now)
	if f.learner == nil {
		return adapt.Verdict{UsesAttempt: true}
	}
	return f.learner.Refused(now, s.call, wait, item)
}
