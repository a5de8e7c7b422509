package redislimit

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// An account is a Replica's dealings with one count in Redis.
//
// Redis charges only what fits the limit. The rest stays owed here, and a Replica
// that owes its Slack admits nothing. So all that was ever admitted is either
// within the limit or owed, however stale the forecasts are, and that is the
// bound on overshoot. The forecast only refuses early what would have to be owed.
type account struct {
	id          countID
	serial      uint64 // names its receipt in Redis
	total, paid int64  // tokens admitted, and those of them charged in Redis
	terms       terms  // of the last claim admitted
	quota       int64  // the largest asked about since the last exchange
	forecast    forecast

	asked    time.Duration // when last
	own      int64         // the tokens admitted here that were in use after the last of them
	ownEnd   time.Duration // when those are all back
	failures int           // exchanges in a row

	queued bool // for the next exchange
	alone  bool // it has admitted claims while cut off
	gone   bool // forgotten
}

func (a *account) owed() int64 { return a.total - a.paid }

// judge returns the tokens that are free as far as is known, and the time from
// which the demand fits. If it must wait for an exchange, that is nextReply.
func (a *account) judge(d *demand, slack float64, now, nextReply time.Duration) (free int64, fits time.Duration) {
	size, owed := quota(d.limit), a.owed()
	level := size - owed - d.cost
	fits = a.forecast.due(level)
	if level < 0 {
		fits = max(fits, a.ownEnd)
	}
	if owed > 0 && float64(owed+d.cost) > slack*float64(size) {
		fits = max(fits, nextReply)
	}
	return size - owed - a.forecast.at(now), fits
}

// judgeAlone is judge for a Replica that is cut off. It keeps to its share by its
// own count, but that share could come on top of what was in use before the cut.
// So it also takes no more than its share of what the last forecast leaves.
func (a *account) judgeAlone(d *demand, replicas int64, now time.Duration) (free int64, fits time.Duration) {
	size, f := quota(d.limit), &a.forecast
	spent := times(a.owed(), replicas)
	level := size - spent - min(times(d.cost, replicas), size)
	fits = f.due(level)
	if level < 0 && f.used > 0 && d.limit.Algorithm == sluice.TokenBucket {
		// A window forgets what was spent. A bucket has to earn it.
		earning := arith.Balance{Tokens: level, At: fits}
		fits = earning.Due(d.limit.Rate, 0)
	}
	if now >= f.end() {
		return size, fits
	}
	return (size - spent - f.at(now)) / replicas, fits
}

// share returns a replica's part of a limit. It holds at least the given cost.
func share(l sluice.Limit, replicas, cost int64) sluice.Limit {
	size := int(max(quota(l)/replicas, cost))
	if l.Algorithm == sluice.TokenBucket {
		l.Burst, l.Rate.Per = size, time.Duration(times(int64(l.Rate.Per), replicas))
	} else {
		l.Rate.N = size
	}
	return l
}

// times returns a×b, saturating low enough that a quota may be subtracted from its negative.
func times(a, b int64) int64 {
	product, _ := arith.MulDiv(a, b, 0, 1)
	return min(product, int64(arith.Never)-2*maxCount)
}

// admit books a cost, which left the Replica's own count as in d, under limit l.
func (a *account) admit(cost int64, l sluice.Limit, d sluice.Decision, now time.Duration) {
	a.total += cost
	a.own, a.ownEnd = quota(l)-int64(d.Remaining), arith.Add(now, d.ResetAfter)
}

// settled returns how much of the total needs no charging. After an outage that
// includes what was admitted within the share and has come back since.
func (a *account) settled(now time.Duration) int64 {
	switch {
	case !a.alone:
		return a.paid
	case now >= a.ownEnd:
		return a.total
	}
	return max(a.paid, a.total-a.own)
}
