package keeper

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/retry"
)

// refusalMemory is how long an idle Keeper remembers a run of refusals: longer than the longest pause for one.
const refusalMemory = 2 * time.Minute

// feedback is what the upstream's answers have taught a Keeper. It holds back calls for which the
// stated limits have room.
type feedback struct {
	running   int
	lastStart time.Duration

	probe retry.Probe
	took  retry.Took
	hints hints

	learner      *adapt.Controller // nil unless adaptive
	reportedRate int64             // its part in the Totals
}

func (f *feedback) idle(now time.Duration) bool {
	quiet := now - f.lastStart
	if f.running > 0 || f.probe.Refusing() && quiet < refusalMemory {
		return false
	}
	return f.learner == nil || quiet >= adapt.Memory
}

func (f *feedback) start(c *charge, m pace.Moment) {
	f.running++
	f.lastStart, c.started, c.round = m.Now, m.Now, f.probe.Start(m.Now)
	if f.learner != nil {
		c.learned = f.learner.Start(m.Now, m.Late)
	}
}

// ignore ends a call that says nothing of the limit.
func (f *feedback) ignore(c *charge) {
	f.running--
	f.probe.Ended(c.round)
	if f.learner != nil {
		f.learner.Ignore(c.learned)
	}
}

// answered ends a call that was made, and was not refused.
func (k *Keeper) answered(c *charge, accepted bool) {
	f := &k.feedback
	if !c.call.Deadline.IsZero() { // only such a caller can be doomed, so spare the others the clock
		f.took.Note(k.line.Now()-c.started, c.call.Deadline)
	}
	if !accepted {
		f.ignore(c)
		return
	}
	f.running--
	f.probe.Succeeded(c.round)
	if f.learner != nil {
		f.learner.Accepted(k.line.Now(), c.learned)
	}
}

// refused ends a call that was turned away, and pauses whomever that is about.
func (k *Keeper) refused(c *charge, r Refusal) adapt.Verdict {
	f, pause := &k.feedback, min(r.After, k.plan.retry.Longest())
	f.running--
	if r.Narrow {
		pause = 0
	}
	verdict := adapt.Verdict{UsesAttempt: true}
	switch {
	case f.learner != nil: // a refusal that names no time lowers the rate instead
		verdict = f.learner.Refused(k.line.Now(), c.learned, pause, r.History)
		f.probe.Ended(c.round)
	case pause > 0 || r.Narrow:
		f.probe.Ended(c.round)
	default:
		pause = f.probe.Refused(c.round, k.terms.calls, r.FreshWaiting || k.line.FreshWaiting())
	}
	if r.Wide && k.parent != nil {
		k.parent.pause(pause)
	} else {
		k.pause(pause)
	}
	return verdict
}

// owner is a Keeper as the line.Owner of its line.
type owner Keeper

// Opens implements line.Owner.
func (o *owner) Opens(call *line.Call) (at time.Duration, reason string) {
	k, f := (*Keeper)(o), &o.feedback
	at, reason = k.lastDeparture(), "requests that were slow to get a connection"
	if k.family.store.users != nil && o.Spaced(call) > at { // such a Store books nothing ahead
		at, reason = o.Spaced(call), "its distance from the last call"
	}
	if f.probe.Opens() > at {
		at, reason = f.probe.Opens(), "the answer to the first call after a pause"
	}
	if f.learner != nil && f.learner.Due() > at {
		at, reason = f.learner.Due(), "the rate that it has learned"
	}
	return at, reason
}

// Spaced implements line.Owner.
func (o *owner) Spaced(call *line.Call) time.Duration {
	return (*Keeper)(o).nextStart(call.Caller.(*charge).calls)
}

// Room implements line.Owner.
func (o *owner) Room(span time.Duration) (most int, paces bool) {
	f, room := &o.feedback, (*Keeper)(o).startsWithin(span)
	if f.probe.Alone() {
		room = 1
	}
	if f.learner != nil {
		room = min(room, 1+int64(min(f.learner.Rate()*span.Seconds(), math.MaxInt32)))
	}
	return int(min(room, math.MaxInt32)), room < math.MaxInt64
}

// WantsFresh implements line.Owner.
func (o *owner) WantsFresh() bool { return o.feedback.probe.WantsFresh() }

// Doom implements line.Owner. A call that has been tried is not passed over.
func (o *owner) Doom(call *line.Call, waited time.Duration) error {
	if !call.Caller.(*charge).request.Retry && o.feedback.took.Dooms(call.Deadline, waited) {
		return retry.ErrDoomed
	}
	return nil
}
