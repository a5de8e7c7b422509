package replica

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// An account is a Replica's dealings with one count in Redis.
//
// Redis charges only what fits the limit. The rest stays owed here, and a Replica
// that owes its Slack admits nothing. So all that was ever admitted is either
// within the limit or owed, however stale the forecasts are, and that is the
// bound on overshoot. The forecast only refuses early what would have to be owed.
type account struct {
	id          script.CountID
	serial      uint64       // names its receipt in Redis
	total, paid int64        // tokens admitted, and those of them charged in Redis
	limit       sluice.Limit // of the last claim admitted
	ceiling     int64        // the highest asked about since the last exchange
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

// claim returns a claim on the Replica's own count.
func (a *account) claim(n int64) sluice.Claim {
	return sluice.Claim{Key: a.id.Key, Limit: a.limit, N: int(n)}
}

// leeway returns the most tokens that a Replica may owe under a limit, and the
// most that may be in use in Redis.
//
// A bucket's Slack is a part of its Burst or of a second of its rate, whichever is
// more. At 1,000/s with Burst 20 it is 100, and Redis must take those 100 in one
// exchange, or the rate would be lost. The Replica's own count keeps it to the Burst.
func leeway(l sluice.Limit, slack float64) (credit, ceiling int64) {
	size := float64(l.Quota())
	if l.Algorithm == sluice.TokenBucket {
		size = max(size, min(float64(l.Rate.N)/l.Rate.Per.Seconds(), script.MaxCount))
	}
	credit = int64(slack * size)
	return credit, max(credit, int64(l.Quota()))
}

// judge returns the tokens that are free as far as is known, the time from which the
// demand fits its limit, and whether admitting it would owe more than the Slack.
func (a *account) judge(d *script.Demand, slack float64, now time.Duration) (free int64, due time.Duration, outOfSlack bool) {
	credit, ceiling := leeway(d.Limit, slack)
	owed := a.owed()
	level := ceiling - owed - d.Cost
	due = a.forecast.due(level)
	if level < 0 {
		due = max(due, a.ownEnd)
	}
	return min(ceiling-owed-a.forecast.at(now), d.Quota()), due, owed > 0 && owed+d.Cost > credit
}

// judgeAlone is judge for a Replica that is cut off. Its own count keeps it to its
// share of the limit, but that share could come on top of what was in use before the
// cut. So it also takes no more than its share of what the last forecast leaves: of
// 90 a minute with 60 in use, each of three Replicas takes 10 until those come back.
func (a *account) judgeAlone(d *script.Demand, replicas int64, now time.Duration) (free int64, due time.Duration) {
	size, f := d.Quota(), &a.forecast
	spent := times(a.owed(), replicas) // if every Replica has done as this one
	level := size - spent - min(times(d.Cost, replicas), size)
	due = f.due(level)
	if level < 0 && f.used > 0 && d.Limit.Algorithm == sluice.TokenBucket {
		// When the forecast ends, a window is empty. A bucket has yet to refill the rest.
		refilling := arith.Balance{Tokens: level, At: due}
		due = refilling.Due(d.Limit.Rate, 0)
	}
	if now >= f.end() {
		return size, due
	}
	return (size - spent - f.at(now)) / replicas, due
}

// share returns a replica's part of a limit. It holds at least the given cost.
func share(l sluice.Limit, replicas, cost int64) sluice.Limit {
	size := int(max(int64(l.Quota())/replicas, cost))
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
	return min(product, int64(arith.Never)-2*script.MaxCount)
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
