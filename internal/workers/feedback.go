package workers

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/keeper"
)

// refusals is what the adaptive limits know of a job that has been refused.
type refusals struct{ overall, ofKey adapt.History }

// tellLimits tells the Quota, the adaptive limits and the probe how a call went, and begins any
// pause. It returns what is to become of a job that was refused.
func (e *Engine) tellLimits(c *call) adapt.Verdict {
	if c.outcome.refused() {
		return e.tellRefusal(c)
	}
	succeeded, p := c.outcome.err == nil, c.queue.pausedBy
	c.overall.end(succeeded, e.now())
	c.ofKey.end(succeeded, e.now())
	if succeeded {
		p.probe.Succeeded(c.round)
	} else {
		p.probe.Ended(c.round)
	}
	part := longestRefusal(c.each) // a batch may have been refused in part
	if part.refused() {
		e.pause(p, e.obeyed(part.again.After))
		if e.quota != nil {
			e.quota.Pause(part.again.After)
		}
	}
	switch {
	case c.grant == nil:
	case succeeded:
		c.grant.Accepted()
	default:
		c.grant.Ignore()
	}
	return adapt.Verdict{UsesAttempt: true}
}

// tellRefusal is tellLimits for a RetryAfter. The narrowest adaptive limit has the verdict.
func (e *Engine) tellRefusal(c *call) adapt.Verdict {
	q, j, named := c.queue, c.jobs[0], c.outcome.again.After
	if j.refusals == nil {
		j.refusals = new(refusals)
	}
	verdict, pause := adapt.Verdict{UsesAttempt: true}, e.obeyed(named)
	if c.grant != nil {
		verdict = c.grant.Refused(keeper.Refusal{
			After: named, Narrow: e.cfg.PauseKey, FreshWaiting: e.freshWaiting(q), History: &j.refusals.overall,
		})
	}
	if c.overall.controller != nil {
		overallPause := pause
		if e.cfg.PauseKey {
			overallPause = 0
		}
		verdict = c.overall.controller.Refused(e.now(), c.overall.call, overallPause, &j.refusals.overall)
	}
	if c.ofKey.controller != nil {
		verdict = c.ofKey.controller.Refused(e.now(), c.ofKey.call, pause, &j.refusals.ofKey)
	}

	// If no time was named, the probe has to guess one. But there is no need where an adaptive limit
	// has just lowered its rate, or where a Quota makes the guess.
	adapts := c.overall.controller != nil || c.ofKey.controller != nil || !verdict.UsesAttempt
	if named > 0 || adapts || e.quotaProbes() {
		q.pausedBy.probe.Ended(c.round)
	} else {
		rate := cmp.Or(q.limits.Rate, e.cfg.Rate)
		if e.cfg.Scheduler != nil {
			rate = e.cfg.Scheduler.Rate()
		}
		pause = min(q.pausedBy.probe.Refused(c.round, rate, e.freshWaiting(q)), e.cfg.Retry.Longest())
	}
	e.pause(q.pausedBy, pause)
	return verdict
}

// obeyed returns the pause for a RetryAfter. One over MaxPause fails its item instead.
func (e *Engine) obeyed(named time.Duration) time.Duration {
	if named > e.cfg.Retry.Longest() {
		return 0
	}
	return named
}

// quotaProbes reports that a refusal pauses a Quota, whose retry.Probe then stands in for the Engine's.
func (e *Engine) quotaProbes() bool { return e.quota != nil && !e.cfg.PauseKey }

// wantsFresh reports that after refusals, a fresh job of q should go ahead of its retries.
func (e *Engine) wantsFresh(q *queue) bool {
	if e.quotaProbes() {
		return e.quota.WantsFresh()
	}
	return q.pausedBy.probe.WantsFresh()
}

// freshInstead returns j, which is next, unless a fresh job of another tier or tenant should go
// ahead of it. In a ban, an urgent item would otherwise be every probe, and soon fail.
func (e *Engine) freshInstead(j *job) *job {
	s := e.cfg.Scheduler
	if s == nil || j.tries == 0 || !e.wantsFresh(j.queue) {
		return j
	}
	for i := range e.tiers {
		if !s.Allows(i, e.now(), e.cfg.Workers) {
			continue
		}
		for q := range e.tiers[i].turns.All {
			if q.fresh.Len() > 0 {
				return q.fresh.Front()
			}
		}
	}
	return j
}

// freshWaiting reports that a job which has not been tried could be the next call after a refusal in q.
func (e *Engine) freshWaiting(q *queue) bool {
	if e.cfg.PauseKey {
		return q.untried() > 0 && !q.limits.Ordered
	}
	for i := range e.tiers {
		if e.tiers[i].stats.Waiting > e.tiers[i].retries {
			return true
		}
	}
	return false
}
