package replica

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
)

// decide answers a claim from the accounts. If it lacks nothing but Slack, it waits for
// an exchange to free some.
func (r *Replica) decide(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	// An exchange frees at least half the Slack, so a whole quota that is claimed at once
	// gets through in this many.
	for waits := max(2/r.cfg.Slack, 20); ; waits-- {
		exchanged, err := r.try(req, reply, waits > 0)
		if exchanged == nil {
			return err
		}
		select {
		case <-exchanged:
		case <-time.After(r.rest() + r.redis.Timeout):
			waits = 0
		case <-r.stop:
		case <-ctx.Done():
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// A verdict is what an account says of a claim, from best to worst.
type verdict int

const (
	fits verdict = iota
	waitsForSlack
	refused
)

// try asks the accounts, and then the Replica's own counts. It either decides, or returns a
// channel that is closed when it is worth trying again.
func (r *Replica) try(req *reserve.Request, reply *reserve.Reply, mayWait bool) (<-chan struct{}, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, sluice.ErrClosed
	}
	now, worst := r.now(), fits
	accounts, views := r.find(make([]*account, 0, 4), req.Limits, now), make([]reserve.Count, 0, 4)
	for i, a := range accounts {
		l := &req.Limits[i]
		view, v := r.consult(a, l, req.Calls[0].Cost[i]+l.Keep, now)
		if req.Peek && v == waitsForSlack { // Take would wait, and be admitted
			view.Wait = 0
		}
		views, worst = append(views, view), max(worst, v)
	}
	if worst == waitsForSlack && mayWait && !req.Peek {
		signal(r.hurry)
		return r.exchanged, nil
	}
	judged := *req
	judged.Peek = req.Peek || worst != fits
	if err := r.reserveOwn(&judged, accounts, now, reply); err != nil {
		return nil, err
	}
	// The own counts know nothing of other processes, so tell the caller the worse of the two answers.
	for i, view := range views {
		if len(reply.Starts) > 0 {
			view.Remaining -= req.Calls[0].Cost[i] + req.Limits[i].Keep
			r.hasten(accounts[i])
		}
		c := &reply.Counts[i]
		c.Remaining = max(min(c.Remaining, view.Remaining), 0)
		c.Wait, c.Reset = max(c.Wait, view.Wait), max(c.Reset, view.Reset)
	}
	return nil, nil
}

// consult judges a cost by what Redis has said and is owed, before anything is charged.
func (r *Replica) consult(a *account, l *reserve.Limit, cost int64, now time.Duration) (reserve.Count, verdict) {
	if r.cutOff(a) || l.Rate.N == 0 { // its own count decides
		return reserve.Count{Remaining: l.Quota}, fits
	}
	credit, ceiling := leeway(l, r.cfg.Slack)
	level := ceiling - a.owed - cost // the most that may be in use in Redis
	due, v := a.forecast.due(level), fits
	if level < 0 { // what is owed leaves no room, so that must come back too
		due = max(due, a.own.Due(0))
	}
	if due > now {
		v = refused
	}
	view := reserve.Count{Remaining: ceiling - a.owed - a.forecast.at(now), Reset: max(due, a.forecast.last, now) - now}
	if a.owed > 0 && a.owed+cost > credit { // out of Slack
		v = max(v, waitsForSlack)
		// No claim waits for an exchange that is far off, or likely to fail.
		if r.rest() > r.redis.Timeout || r.failures > 0 || a.failures > 0 {
			v = refused
		}
		// An exchange that is overdue is expected a little later, again and again.
		due = max(due, max(r.nextReply, now+r.cfg.SyncEvery/100)+time.Millisecond)
	}
	view.Wait = max(due-now, 0)
	return view, v
}

// hasten brings the next exchange forward if an account is using up the Slack of
// a limit so fast that waiting for SyncEvery would cost it part of its rate.
func (r *Replica) hasten(a *account) {
	l := &a.limit
	if r.cutOff(a) || l.Refill(l.Quota) >= 2*haste*r.cfg.SyncEvery {
		return
	}
	if credit, _ := leeway(l, r.cfg.Slack); a.owed > credit/(2*haste) {
		signal(r.hurry)
	}
}
