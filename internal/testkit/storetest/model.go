package storetest

import (
	"math/big"
	"sort"
	"time"

	"github.com/sluice/sluice"
)

// Model is a Store that is slow and plainly right, and is handed the time. It
// keeps every charge, counts in big fractions, and finds each wait by searching
// for it. It expects valid claims, and waits under a century.
type Model struct {
	tick   time.Duration
	counts map[countKey]*modelCount
}

// NewModel returns an empty Model of a Store whose clock moves in whole ticks.
func NewModel(tick time.Duration) *Model {
	return &Model{tick: tick, counts: map[countKey]*modelCount{}}
}

type countKey struct {
	key       string
	algorithm sluice.Algorithm
	per       time.Duration // 0 for a bucket
}

func keyOf(c sluice.Claim) countKey {
	if c.Limit.Algorithm == sluice.TokenBucket {
		return countKey{c.Key, sluice.TokenBucket, 0}
	}
	return countKey{c.Key, c.Limit.Algorithm, c.Limit.Rate.Per}
}

// TakeAll decides the claims at the given time, which never goes back.
func (m *Model) TakeAll(at time.Time, cs []sluice.Claim) ([]sluice.Decision, error) {
	now := time.Duration(at.UnixNano())
	costs, rates := map[countKey]int{}, map[countKey]sluice.Rate{}
	for _, c := range cs {
		k := keyOf(c)
		costs[k] += max(c.N, 1)
		rates[k] = c.Limit.Rate
		if m.counts[k] == nil {
			m.counts[k] = &modelCount{countKey: k}
		}
	}
	ds, allowed := make([]sluice.Decision, len(cs)), true
	for i, c := range cs {
		switch level := c.Limit.Quota() - costs[keyOf(c)]; {
		case c.Limit.Rate.N == 0:
			ds[i].RetryAfter, ds[i].ResetAfter = c.Limit.Rate.Per, c.Limit.Rate.Per
		case level < 0:
			return nil, sluice.ErrTooLarge
		default:
			ds[i].RetryAfter = m.wait(m.counts[keyOf(c)], now, level)
		}
		allowed = allowed && ds[i].RetryAfter == 0
	}
	if allowed {
		for k, cost := range costs {
			m.counts[k].charge(now, cost, rates[k], m.tick)
		}
	}
	for i, c := range cs {
		if count := m.counts[keyOf(c)]; c.Limit.Rate.N > 0 {
			ds[i].Allowed = allowed
			ds[i].Remaining = max(c.Limit.Quota()-count.used(now), 0)
			ds[i].ResetAfter = m.wait(count, now, 0)
		}
	}
	return ds, nil
}

// wait returns the fewest ticks after which at most level tokens are in use.
func (m *Model) wait(c *modelCount, now time.Duration, level int) time.Duration {
	var short time.Duration // the longest wait known to be too short
	if c.used(now) <= level {
		return 0
	}
	step := m.tick
	for c.used(now+step) > level {
		step *= 2
	}
	for step /= 2; step >= m.tick; step /= 2 {
		if c.used(now+short+step) > level {
			short += step
		}
	}
	return short + m.tick
}

type modelCount struct {
	countKey
	charges []charge    // all of them, oldest first
	level   big.Rat     // of a bucket, just after its last charge
	rate    sluice.Rate // of that charge
}

type charge struct {
	at time.Duration
	n  int
}

// used returns the tokens in use at a time after the last charge.
func (c *modelCount) used(now time.Duration) int {
	if c.algorithm == sluice.TokenBucket {
		return int(ceil(c.levelAt(now)))
	}
	used := 0
	for i := sort.Search(len(c.charges), func(i int) bool { return c.holds(i, now) }); i < len(c.charges); i++ {
		used += c.charges[i].n
	}
	return used
}

// holds reports whether a window still counts its i-th charge.
func (c *modelCount) holds(i int, now time.Duration) bool {
	switch c.algorithm {
	case sluice.FixedWindow:
		return c.charges[i].at/c.per == now/c.per
	case sluice.SlidingWindow: // as long as the last charge of its segment
		segment := func(i int) time.Duration { return (c.charges[i].at + c.per) / max(c.per/40, 1) }
		for i+1 < len(c.charges) && segment(i+1) == segment(i) {
			i++
		}
	}
	return now-c.charges[i].at < c.per
}

func (c *modelCount) levelAt(now time.Duration) *big.Rat {
	level := new(big.Rat)
	if len(c.charges) > 0 {
		elapsed := big.NewRat(int64(now-c.charges[len(c.charges)-1].at), int64(c.rate.Per))
		level.Sub(&c.level, elapsed.Mul(elapsed, big.NewRat(int64(c.rate.N), 1)))
	}
	if level.Sign() < 0 {
		return new(big.Rat)
	}
	return level
}

func (c *modelCount) charge(now time.Duration, n int, rate sluice.Rate, tick time.Duration) {
	if c.algorithm == sluice.TokenBucket {
		// The level is rounded up to a whole number of ticks out of the new Per.
		grains, level := int64(rate.Per/tick), c.levelAt(now)
		whole := ceil(level)
		excess := level.Sub(level, big.NewRat(whole, 1))
		c.level.SetFrac64(ceil(excess.Mul(excess, big.NewRat(grains, 1))), grains)
		c.level.Add(&c.level, big.NewRat(whole+int64(n), 1))
		c.rate = rate
	}
	c.charges = append(c.charges, charge{now, n})
}

func ceil(r *big.Rat) int64 {
	negated := new(big.Int).Neg(r.Num())
	return -negated.Div(negated, r.Denom()).Int64()
}
