package limit

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/reserve"
)

// Reserve carries out a request at the time now, which never goes back. It is the one decision
// of every Store in Go, and package redislimit has the same in Lua.
//
// accounts has an entry for each of the request's Limits, and pauses the time at which each of
// its Waiter's Scopes is paused until. Reserve changes them in place, but of pauses only the first.
func Reserve(now time.Duration, req *reserve.Request, accounts []Account, pauses []time.Duration, reply *reserve.Reply) {
	*reply = reserve.Reply{Now: now, Starts: reply.Starts[:0], Counts: reply.Counts[:0]}
	r := reservation{now: now, req: req, reply: reply, accounts: accounts, pauses: pauses}
	r.open()
	r.correct()
	r.book()
	r.close()
}

// A reservation is a request that is being carried out.
type reservation struct {
	now      time.Duration
	req      *reserve.Request
	reply    *reserve.Reply
	accounts []Account
	pauses   []time.Duration
}

// stands reports whether the request is that of a waiter who stands in line.
func (r *reservation) stands() bool { return r.req.Waiter.ID != 0 && !r.req.Peek }

func (r *reservation) ticket() time.Duration { return cmp.Or(r.req.Waiter.Ticket, r.now) }

// open brings the accounts and the pauses up to now.
func (r *reservation) open() {
	w := &r.req.Waiter
	for _, a := range r.accounts {
		if r.req.Reset {
			a.reset()
		}
		a.open(r.now)
		r.reply.Counts = append(r.reply.Counts, reserve.Count{})
	}
	if r.stands() {
		for i, a := range r.accounts {
			a.adopt(r.req.Limits[i].Rate, r.now) // a waiter's new rate must not wait for it to be admitted
			if a.Notes.Hold.Waiter == w.ID {
				a.Notes.Hold = Hold{}
			}
		}
	}
	if w.Pause > 0 {
		r.pauses[0] = max(r.pauses[0], arith.Add(r.now, w.Pause))
	}
	for _, end := range r.pauses {
		r.reply.Paused = max(r.reply.Paused, end-r.now)
	}
}

func (r *reservation) correct() {
	for _, c := range r.req.Corrections {
		if a, l := r.accounts[c.Limit], &r.req.Limits[c.Limit]; c.N > 0 {
			a.charge(l, r.now, r.now, c.N)
		} else {
			a.refund(l, r.now, c)
		}
	}
}

// book charges calls until one does not fit.
func (r *reservation) book() {
	start, latest := r.now+r.reply.Paused, arith.Add(r.now, r.req.MaxWait)
	for i := range r.req.Calls {
		call := &r.req.Calls[i]
		for range call.Times {
			first := len(r.reply.Starts) == 0
			due, behind := r.judge(call, first)
			start = max(start, due)
			if behind || start > latest || r.req.Peek {
				if first {
					r.refuse(call, behind)
				}
				return
			}
			for j, n := range call.Cost {
				if n > 0 {
					r.accounts[j].charge(&r.req.Limits[j], r.now, start, n)
				}
			}
			r.reply.Starts = append(r.reply.Starts, start)
			if first {
				latest = arith.Add(start, r.req.MaxWait/2)
			}
		}
	}
}

// judge returns when every limit has room for a call, and whether it must stay behind another waiter.
func (r *reservation) judge(call *reserve.Call, first bool) (due time.Duration, behind bool) {
	for i := range call.Cost {
		at, blocked := r.roomAt(i, call)
		due, behind = max(due, at), behind || blocked
		if first {
			r.reply.Counts[i].Wait = at - r.now
		}
	}
	return due, behind
}

// roomAt returns when the i-th limit has room for a call. A call passes a waiter who is ahead
// of it only if there is room for both now.
func (r *reservation) roomAt(i int, call *reserve.Call) (at time.Duration, behind bool) {
	a, l := r.accounts[i], &r.req.Limits[i]
	if call.Cost[i] == 0 {
		return r.now, false
	}
	level := l.Quota - call.Cost[i] // the most that may be in use
	if !call.Urgent {
		level -= l.Keep
	}
	level = max(level, 0)
	held := r.heldAhead(a)
	at = max(a.Due(max(level-held, 0)), r.now)
	return at, held > 0 && (at > r.now || held > level)
}

// heldAhead returns the room that a count holds for a waiter who is ahead of this one.
func (r *reservation) heldAhead(a Account) int64 {
	w := &r.req.Waiter
	if w.ID == 0 {
		return 0
	}
	h := &a.Notes.Hold
	if h.Until <= r.now || h.Waiter == w.ID {
		return 0
	}
	order := cmp.Or(cmp.Compare(h.Tier, w.Tier), cmp.Compare(h.Ticket, r.ticket()))
	winsTie := w.Ticket != 0 && w.ID < h.Waiter
	if order > 0 || order == 0 && winsTie {
		return 0
	}
	return h.N
}

// refuse gives a waiter whose first call does not fit the hold of each count on which nobody is ahead of it.
func (r *reservation) refuse(call *reserve.Call, behind bool) {
	r.reply.Behind = behind
	if !r.stands() {
		return
	}
	w, level := &r.req.Waiter, r.stuckAt(call)
	for i, a := range r.accounts {
		if call.Cost[i] > 0 && r.req.Limits[i].Level <= level && r.heldAhead(a) == 0 {
			a.Notes.Hold = Hold{w.ID, w.Tier, r.ticket(), arith.Add(r.now, w.Lease), call.Cost[i]}
		}
	}
}

// stuckAt returns the lowest level whose limits or pause hold a call back. A child that cannot
// go for an hour must not keep its siblings from their parent's limits meanwhile.
func (r *reservation) stuckAt(call *reserve.Call) int {
	level, latest := math.MaxInt, arith.Add(r.now, r.req.MaxWait)
	for i, end := range r.pauses {
		if end > latest {
			level = min(level, i)
		}
	}
	for i := range call.Cost {
		if at, behind := r.roomAt(i, call); behind || at > latest {
			level = min(level, r.req.Limits[i].Level)
		}
	}
	return level
}

// close says how each limit stands.
func (r *reservation) close() {
	for i, a := range r.accounts {
		c := &r.reply.Counts[i]
		c.Remaining, c.Reset = max(r.req.Limits[i].Quota-a.used(), 0), max(a.Due(0)-r.now, 0)
	}
}
