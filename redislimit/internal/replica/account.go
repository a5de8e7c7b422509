package replica

import (
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// An account is a Replica's dealings with one count in Redis.
//
// Redis charges only what fits the limit. The rest stays owed here, and a Replica
// that owes its Slack admits nothing. So all that was ever admitted is either
// within the limit or owed, however stale the forecasts are, and that is the
// bound on overshoot. The forecast only refuses early what would have to be owed.
type account struct {
	limit    reserve.Limit // of the last claim admitted
	own      limit.Account // counts what this Replica admitted
	owed     int64         // admitted here, and not yet charged in Redis
	ceiling  int64         // the highest asked about since the last exchange
	forecast forecast

	asked    time.Duration // when last
	failures int           // round trips in a row

	open   bool // the Replica keeps it
	queued bool // for the next exchange
	alone  bool // it has been used while cut off
}

func newAccount(l *reserve.Limit) *account {
	return &account{limit: *l, own: limit.Account{Count: limit.NewCount(l.Algorithm)}}
}

// leeway returns the most tokens that a Replica may owe under a limit, and the
// most that may be in use in Redis.
//
// A bucket's Slack is a part of its Burst or of a second of its rate, whichever is
// more. At 1,000/s with Burst 20 it is 100, and Redis must take those 100 in one
// exchange, or the rate would be lost. The Replica's own count keeps it to the Burst.
func leeway(l *reserve.Limit, slack float64) (credit, ceiling int64) {
	size := float64(l.Quota)
	if l.Algorithm == reserve.TokenBucket {
		size = max(size, min(float64(l.Rate.N)/l.Rate.Per.Seconds(), script.MaxCount))
	}
	credit = int64(slack * size)
	return credit, max(credit, l.Quota)
}

// chargeOwn puts n more in use in the Replica's own count, whether they fit l or not.
func (a *account) chargeOwn(l reserve.Limit, n int64, now time.Duration) {
	if n <= 0 {
		return
	}
	debt := reserve.Request{Limits: []reserve.Limit{l}, Corrections: []reserve.Correction{{N: n}}}
	limit.Reserve(now, &debt, []limit.Account{a.own}, nil, new(reserve.Reply))
}

// report returns the request that charges Redis with as much as fits of what is owed. That goes in
// eight pieces or so, since a call is booked whole or not at all. With nothing owed, it only looks.
func (a *account) report(now time.Duration) reserve.Request {
	const pieces = 8
	if a.alone { // what was admitted within the share, and has come back since, is not owed
		a.owed = min(a.owed, a.own.Advance(now))
	}
	req := reserve.Request{Limits: []reserve.Limit{a.limit}, Peek: a.owed == 0}
	req.Limits[0].Quota, req.Limits[0].Keep, req.Limits[0].Margin = a.ceiling, 0, 0
	piece := max(min(a.owed, a.ceiling)/pieces, 1)
	whole := min(a.owed/piece, 2*pieces)
	req.Calls = []reserve.Call{{Cost: []int64{piece}, Times: int(max(whole, 1))}}
	if rest := a.owed - whole*piece; rest > 0 && rest < piece {
		req.Calls = append(req.Calls, reserve.Call{Cost: []int64{rest}, Times: 1})
	}
	return req
}

// probe returns what must get through before a report, after a failure. A report whose reply was lost
// may have been charged, and must not be charged again on every try. A look would not do, because
// a Redis that is full or read-only answers it. So this charges a count that limits nothing.
func (a *account) probe() reserve.Request {
	l := reserve.Limit{Key: a.limit.Key, Name: ":probe", Algorithm: reserve.FixedWindow, Quota: script.MaxCount}
	l.Rate.N, l.Rate.Per = 1, time.Millisecond
	return reserve.Request{Limits: []reserve.Limit{l}, Calls: []reserve.Call{{Cost: []int64{1}, Times: 1}}}
}

// charged returns what a request's calls were charged on its i-th limit.
func charged(req *reserve.Request, reply *reserve.Reply, i int) (n int64) {
	left := len(reply.Starts)
	for _, call := range req.Calls {
		times := min(left, call.Times)
		n, left = n+int64(times)*call.Cost[i], left-times
	}
	return n
}

// enter takes in the reply to a report.
func (a *account) enter(req *reserve.Request, reply *reserve.Reply, now time.Duration) {
	a.owed -= charged(req, reply, 0)
	a.failures, a.alone, a.own.Notes = 0, false, nil
	a.forecast = newForecast(&req.Limits[0], reply.Counts[0], now)

	// If its own count holds more than Redis has and is owed, that was Reset elsewhere, or lost.
	if known := a.forecast.used + a.owed; a.own.Advance(now) > known {
		a.own.Count = limit.NewCount(a.limit.Algorithm)
		a.chargeOwn(a.limit, known, now)
	}
}
