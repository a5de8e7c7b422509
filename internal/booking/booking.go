// Package booking is the optional interface of a Store: a line of waiters that
// all processes share, charges that can be corrected, and a shared pause.
//
// Everything is one operation, [Store.Book], on one key. A caller is told when to
// start rather than to come back, so neither a round trip nor a late timer costs
// it any of the rate. But calls are charged only a short way ahead, since a
// refund, a pause or a new limit cannot reach a call that has its time. Whoever
// must wait longer gets a place in line, which charges nothing.
//
// Take, TakeAll and Peek share the counts. They do not wait, and so they see
// neither the line nor the pause.
package booking

import (
	"context"
	"time"
)

// Store is the optional interface. [Of] finds it in a sluice.Store.
type Store interface {
	// Book carries out req as one atomic step, and overwrites reply, whose slices it
	// reuses. It keeps neither. Its errors are those of Take.
	//
	// After an error, send the same Seq, Corrections and Pause again, for up to
	// [RetryFor]: they are applied once. Calls may have been charged.
	Book(ctx context.Context, req *Request, reply *Reply) error
}

const (
	// MinLease is how late the owner of a place may be to ask again before it lapses, plus
	// the Horizon and every Retry that it was told. So a long wait survives a stall, and a
	// process that dies during a short one holds up the others only briefly.
	MinLease = 200 * time.Millisecond
	// MaxLease is the most that those Retries raise MinLease to.
	MaxLease = 2 * time.Second
	// Renew is the longest Retry.
	Renew = time.Second
	// Reach is how many horizons ahead the first call of a Request may be charged.
	Reach = 3
	// MaxGrants is the most Grants in a Reply.
	MaxGrants = 4096
	// RetryFor is how long a Store remembers an owner's Seq.
	RetryFor = 2 * time.Minute
)

// Request is what one owner has to say about one key. The Store applies the
// Corrections, then the Pause, and then charges Calls in order, each against all
// the Limits or none, until one does not fit.
//
// The first call fits if it can start within [Reach] horizons. The others fit within
// one Horizon, or within half of one after the first, so that an owner who always asks
// just after another still gets an equal turn. Behind the place of another owner, a
// call fits only if it can start at once and still leave room for that place.
//
// If the first call does not fit, the owner takes a place for it, or keeps the one it
// has. Otherwise, and if there are no Calls, it gives up its place.
type Request struct {
	Key string
	// Owner is a random number that stands for one line in one process. Its requests
	// must not overlap. An Owner of 0 takes no place, and must not repeat a request.
	Owner uint64

	// Seq rises from 1 with each new set of Corrections and Pause. They are skipped
	// if the Store has applied this Seq of the Owner, or a later one.
	Seq         uint64
	Corrections []Correction
	Pause       time.Duration // nothing starts for this long; the longer of two pauses holds

	Limits  []Limit // with rates above 0, and no count twice: see [NameCounts]
	Calls   []Call
	Horizon time.Duration
	// Tier orders the places: lowest first, then by arrival. An owner that changes
	// its Tier loses its place.
	Tier int
	// Headroom is the part of each limit, 0 to 1, that the calls must leave unused.
	// A cost above the rest waits for the whole limit.
	Headroom float64
	// Probe pauses the key for this long from the start of the first call, if that is
	// granted. Of several owners who each want to send one call ahead, only one then does.
	Probe time.Duration
}

// Call is a number of calls with the same cost.
type Call struct {
	// Cost has an entry for each of the Limits, from 0 to its quota. A limit is
	// not charged, and holds nobody up, for a cost of 0.
	Cost  []int64
	Times int // at least 1
}

// Correction changes what a call was charged on one limit.
//
// A refund never mints quota. A bucket gives back at most the least that it has
// had in use since the charge, a window only while the charge still counts, and
// neither after a Reset. The refunds of a call must not add up to more than its
// cost. A debt is charged now, whether it fits or not.
type Correction struct {
	Limit   Limit // as it was charged
	Receipt Receipt
	N       int64 // below 0 a refund, above 0 a debt
}

// Reply is the answer to a [Request]. Its times count from the moment at which the
// Store decided, so a caller who counts them from the reply is never early.
type Reply struct {
	Grants []Grant       // for the first so many of the Calls, in order
	Paused time.Duration // what is left of the key's pause
	Counts []Count       // for each of the Limits, after the charges

	// The rest is set if there were Calls and none was granted.
	Wait  time.Duration // until the first could start, after the places ahead of it
	Retry time.Duration // when to ask again, at the latest: above 0, and at most Renew
}

// Grant is some calls of one [Call] that were charged, and start together.
type Grant struct {
	Times int
	Wait  time.Duration // until they start
	// Receipt is for correcting any of them. To give back the unused end of a run, all
	// of it, correct each of its Grants with Receipt.Through(the last Grant's Receipt).
	// That frees their times too.
	Receipt Receipt
}

// Refunds returns the corrections that give back all that the request was granted.
func (r *Request) Refunds(grants []Grant) (refunds []Correction) {
	calls, spent := r.Calls, 0
	for _, g := range grants {
		if spent == calls[0].Times {
			calls, spent = calls[1:], 0
		}
		spent += g.Times
		for i, cost := range calls[0].Cost {
			refunds = append(refunds, Correction{r.Limits[i], g.Receipt.Through(grants[len(grants)-1].Receipt), -cost * int64(g.Times)})
		}
	}
	return refunds
}

// Count is how one limit stands.
type Count struct {
	Remaining  int64
	Wait       time.Duration // this limit's part in Reply.Wait; 0 if it has room
	ResetAfter time.Duration // until the whole quota is back
}
