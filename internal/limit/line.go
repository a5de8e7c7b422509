package limit

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
)

// A Line is what a Store keeps for one key besides its counts: the places of those
// who wait, the pause, and the history of each count. The zero Line is empty.
type Line struct {
	serial    int64         // of the latest charge
	pause     time.Duration // when it ends
	places    []place       // in the order of arrival
	histories []*history
	applied   []applied
}

// A place holds room for one call, and charges nothing.
type place struct {
	owner   uint64
	tier    int
	askBy   time.Duration // when the owner was told to ask again
	expires time.Duration
	wants   []want
}

type want struct {
	id   booking.CountID
	cost int64
}

// applied is an owner's latest Seq.
type applied struct {
	owner, seq uint64
	expires    time.Duration
}

// Book carries out a request that has passed its Check. counts returns the key's
// count for a limit, and never a missing one.
func (ln *Line) Book(now time.Duration, req *booking.Request, reply *booking.Reply, counts func(*booking.Limit) Count) {
	ln.tidy(now)
	if (len(req.Corrections) > 0 || req.Pause > 0) && ln.isNews(req, now) {
		for i := range req.Corrections {
			c := &req.Corrections[i]
			ln.account(&c.Limit, counts(&c.Limit)).correct(c, &ln.serial, now)
		}
		ln.pause = max(ln.pause, arith.Add(now, max(req.Pause, 0)))
	}

	accounts := make([]account, 0, 8)
	for i := range req.Limits {
		l := &req.Limits[i]
		accounts = append(accounts, ln.open(l, counts(l), now))
	}
	*reply = booking.Reply{
		Grants: reply.Grants[:0],
		Counts: append(reply.Counts[:0], make([]booking.Count, len(accounts))...),
		Paused: max(ln.pause-now, 0),
	}
	t := turn{req: req, accounts: accounts, now: now, ahead: append(make([]int64, 0, 8), make([]int64, len(accounts))...)}
	mine := ln.lookAhead(&t)
	ln.grant(&t, reply)
	if len(reply.Grants) > 0 && req.Probe > 0 {
		ln.pause = arith.Add(now+reply.Grants[0].Wait, req.Probe)
	}
	if len(req.Calls) > 0 && len(reply.Grants) == 0 {
		ln.wait(&t, reply, mine)
	} else if mine >= 0 {
		ln.places = slices.Delete(ln.places, mine, mine+1)
	}
	for i, a := range accounts {
		c := &reply.Counts[i]
		c.Remaining, c.ResetAfter = max(req.Limits[i].Quota()-a.Advance(now), 0), max(a.Due(0)-now, 0)
	}
}

// Charge charges n to a count now, whether it fits or not, so that it can be corrected.
func (ln *Line) Charge(now time.Duration, l *booking.Limit, count Count, n int64) booking.Receipt {
	ln.tidy(now)
	a := ln.open(l, count, now)
	ln.serial++
	r := booking.Receipt{Serial: ln.serial, Start: int64(now)}
	a.charge(l, r, n, now)
	return r
}

// Forget drops the history of a count that was reset, so that its charges are not
// refunded out of later ones.
func (ln *Line) Forget(id booking.CountID) {
	ln.histories = slices.DeleteFunc(ln.histories, func(h *history) bool { return h.id == id })
}

// End returns when the Line will hold nothing that matters. That time may be past.
func (ln *Line) End() time.Duration {
	end := max(ln.pause, time.Duration(ln.serial))
	for _, p := range ln.places {
		end = max(end, p.expires)
	}
	for _, h := range ln.histories {
		end = max(end, h.end)
	}
	for _, a := range ln.applied {
		end = max(end, a.expires)
	}
	return end
}

// tidy drops what has expired. Serials keep up with the clock, so that they also
// rise from one Line of a key to the next.
func (ln *Line) tidy(now time.Duration) {
	ln.serial = max(ln.serial, int64(now))
	ln.places = slices.DeleteFunc(ln.places, func(p place) bool { return p.expires <= now })
	ln.applied = slices.DeleteFunc(ln.applied, func(a applied) bool { return a.expires <= now })
	for _, h := range ln.histories {
		if h.end <= now {
			*h = history{id: h.id, lows: h.lows[:0], gaps: h.gaps[:0]}
		}
	}
}

// isNews reports whether the request's Seq has yet to be applied, and notes that it is.
func (ln *Line) isNews(req *booking.Request, now time.Duration) bool {
	if req.Owner == 0 {
		return true
	}
	i := slices.IndexFunc(ln.applied, func(a applied) bool { return a.owner == req.Owner })
	if i < 0 {
		i, ln.applied = len(ln.applied), append(ln.applied, applied{})
	} else if ln.applied[i].seq >= req.Seq {
		return false
	}
	ln.applied[i] = applied{req.Owner, req.Seq, now + booking.RetryFor}
	return true
}

func (ln *Line) account(l *booking.Limit, count Count) account {
	id := l.ID()
	i := slices.IndexFunc(ln.histories, func(h *history) bool { return h.id == id })
	if i < 0 {
		i, ln.histories = len(ln.histories), append(ln.histories, &history{id: id})
	}
	return account{count, ln.histories[i]}
}

// open returns an account that is ready to be charged under l.
func (ln *Line) open(l *booking.Limit, count Count, now time.Duration) account {
	a := ln.account(l, count)
	a.Advance(now)
	a.adopt(l, ln.serial, now)
	return a
}

// A turn is one request's view of the line.
type turn struct {
	req      *booking.Request
	now      time.Duration
	accounts []account     // for each limit
	ahead    []int64       // for each limit, the costs of the places ahead
	overdue  time.Duration // how late the latest of their owners is
}

// lookAhead adds up the places ahead of the request's owner, and returns the index
// of its own, or -1.
func (ln *Line) lookAhead(t *turn) (mine int) {
	req := t.req
	ln.places = slices.DeleteFunc(ln.places, func(p place) bool { return p.owner == req.Owner && p.tier != req.Tier })
	mine = -1
	for at, p := range ln.places {
		switch {
		case p.owner == req.Owner:
			mine = at
		case p.tier < req.Tier || p.tier == req.Tier && mine < 0:
			t.overdue = max(t.overdue, t.now-p.askBy)
			for _, w := range p.wants {
				if i := slices.IndexFunc(t.accounts, func(a account) bool { return a.id == w.id }); i >= 0 {
					t.ahead[i] += min(w.cost, math.MaxInt64-t.ahead[i])
				}
			}
		}
	}
	return mine
}

// behind reports whether a place ahead wants a count that the cost needs too.
func (t *turn) behind(cost []int64) bool {
	for i, n := range cost {
		if n > 0 && t.ahead[i] > 0 {
			return true
		}
	}
	return false
}

// due returns when so many calls of one cost fit the i-th limit at once.
func (t *turn) due(i int, cost, times int64) time.Duration {
	if cost == 0 {
		return t.now
	}
	l := &t.req.Limits[i]
	level := l.Level(cost, t.req.Headroom)
	if times-1 > level/cost {
		return arith.Never
	}
	return t.accounts[i].due(l, t.now, level-(times-1)*cost-t.ahead[i])
}

// grant charges calls until one does not fit. Calls that start together are tried
// in batches that double, so that a million cost little more than one.
func (ln *Line) grant(t *turn, reply *booking.Reply) {
	start, reach := max(t.now, ln.pause), booking.Reach*t.req.Horizon
	for _, call := range t.req.Calls {
		first, behind := len(reply.Grants), t.behind(call.Cost)
		for left, batch := int64(call.Times), int64(1); left > 0; {
			at := start
			for i, cost := range call.Cost {
				at = max(at, t.due(i, cost, batch))
			}
			if batch > 1 && at > start {
				batch = 1
				continue
			}
			joins := len(reply.Grants) > first && at == start
			if wait := at - t.now; wait > reach || wait > 0 && behind || !joins && len(reply.Grants) == booking.MaxGrants {
				return
			}
			ln.serial++
			r := booking.Receipt{Serial: ln.serial, Start: int64(at)}
			for i, cost := range call.Cost {
				if cost > 0 {
					t.accounts[i].charge(&t.req.Limits[i], r, cost*batch, t.now)
				}
			}
			if len(reply.Grants) == 0 {
				reach = max(t.req.Horizon, at-t.now+t.req.Horizon/2)
			}
			if !joins {
				reply.Grants = append(reply.Grants, booking.Grant{Wait: at - t.now})
			}
			g := &reply.Grants[len(reply.Grants)-1]
			g.Times, g.Receipt = g.Times+int(batch), r
			left -= batch
			if joins {
				batch += min(batch, max(left-batch, 0)) // twice as many, with no overflow
			}
			start, batch = at, min(batch, left)
		}
	}
}

// wait gives the first call a place, or renews the one at index mine, and says when
// to ask again.
func (ln *Line) wait(t *turn, reply *booking.Reply, mine int) {
	req, cost := t.req, t.req.Calls[0].Cost
	reply.Wait = reply.Paused
	for i, n := range cost {
		reply.Counts[i].Wait = t.due(i, n, 1) - t.now
		reply.Wait = max(reply.Wait, reply.Counts[i].Wait)
	}
	// Coming back two horizons early is within reach, and leaves time for a late timer
	// and the round trip. One whose time has come, but who is still behind a place, has
	// to poll: ever more slowly, since the owner of that place may be dead.
	reply.Retry = reply.Wait - (booking.Reach-1)*req.Horizon
	if t.behind(cost) {
		reply.Retry = max(reply.Retry, min(req.Horizon/4, reply.Wait), t.overdue/4, time.Millisecond)
	}
	reply.Retry = min(reply.Retry, booking.Renew)
	if req.Owner == 0 {
		return
	}
	lease := booking.MinLease + req.Horizon // how late the owner may be; each Retry adds to it
	if mine < 0 {
		mine, ln.places = len(ln.places), append(ln.places, place{owner: req.Owner, tier: req.Tier})
	} else {
		lease = ln.places[mine].expires - ln.places[mine].askBy
	}
	p := &ln.places[mine]
	p.askBy, p.wants = t.now+reply.Retry, p.wants[:0]
	p.expires = p.askBy + min(lease+reply.Retry, booking.MaxLease+req.Horizon)
	for i, n := range cost {
		p.wants = append(p.wants, want{t.accounts[i].id, n})
	}
}
