package redislimit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
)

// The largest settings that Lua's doubles count exactly.
const (
	maxCount = 1_000_000_000_000_000
	maxPer   = 100 * 365 * 24 * time.Hour
)

const maxPlainKey = 100 // bytes

// countID names a count: a bucket's belongs to its key, and a window's to its
// key, algorithm and period.
type countID struct {
	key       string // fit for a hash tag
	algorithm sluice.Algorithm
	per       time.Duration
}

func identify(c *sluice.Claim) countID {
	id := countID{key: c.Key, algorithm: c.Limit.Algorithm}
	if id.algorithm != sluice.TokenBucket {
		id.per = c.Limit.Rate.Per
	}
	if k := c.Key; k == "" || k[0] == '#' || len(k) > maxPlainKey || strings.Contains(k, "}") {
		sum := sha256.Sum256([]byte(k))
		id.key = "#" + hex.EncodeToString(sum[:16])
	}
	return id
}

// name returns the count's key in Redis. Counts outlive releases: a change to
// this layout, or to what the keys hold, needs a new version.
func (id countID) name(prefix string) string {
	if id.algorithm == sluice.TokenBucket {
		return prefix + "v1:tb:{" + id.key + "}"
	}
	code := [...]string{sluice.FixedWindow: "fw", sluice.SlidingWindow: "sw", sluice.SlidingLog: "sl"}[id.algorithm]
	return prefix + "v1:" + code + ":" + strconv.FormatInt(int64(id.per), 10) + ":{" + id.key + "}"
}

// terms are a limit as the script takes it: rate tokens in per microseconds.
type terms struct {
	algorithm sluice.Algorithm
	rate, per int64
}

func termsOf(l sluice.Limit) terms {
	const micro = int64(time.Microsecond)
	n, per := int64(l.Rate.N), int64(l.Rate.Per)
	if l.Algorithm == sluice.TokenBucket && per%micro != 0 && per <= maxCount && n <= maxCount/micro {
		return terms{l.Algorithm, n * micro, per}
	}
	return terms{l.Algorithm, n, (per + micro - 1) / micro}
}

// demand is a valid claim, among those of its call.
type demand struct {
	id    countID
	limit sluice.Limit
	place int   // in the call
	cost  int64 // of all the call's claims on this count
	last  bool  // of those claims: the one that charges
}

func (d *demand) quota() int64 { return int64(d.limit.Quota()) }

// paused reports whether the rate is 0, which refuses the claim for one period.
func (d *demand) paused() bool { return d.limit.Rate.N == 0 }

func (d *demand) pause() sluice.Decision {
	return sluice.Decision{RetryAfter: d.limit.Rate.Per, ResetAfter: d.limit.Rate.Per}
}

// demands checks a call, and appends a demand for each claim to an empty slice.
func demands(ctx context.Context, ds []demand, cs []sluice.Claim) ([]demand, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for i := range cs {
		c := &cs[i]
		if err := cmp.Or(check.NotNegative("N", c.N), c.Limit.Validate(), countable(c.Limit)); err != nil {
			return nil, err
		}
		ds = append(ds, demand{id: identify(c), limit: c.Limit, place: i, cost: min(int64(max(c.N, 1)), maxCount+1), last: true})
	}
	if len(ds) > 1 {
		addUp(ds)
	}
	for i := range ds {
		if d := &ds[i]; d.cost > d.quota() && !d.paused() {
			return nil, fmt.Errorf("%w: at most %d fit", sluice.ErrTooLarge, d.quota())
		}
	}
	return ds, nil
}

func addUp(ds []demand) {
	last := make(map[countID]int)
	for i := range ds {
		if j, ok := last[ds[i].id]; ok {
			ds[i].cost, ds[j].last = min(ds[i].cost+ds[j].cost, maxCount+1), false
		}
		last[ds[i].id] = i
	}
	for i := range ds {
		ds[i].cost = ds[last[ds[i].id]].cost
	}
}

func countable(l sluice.Limit) error {
	switch {
	case int64(l.Burst) > maxCount:
		return check.Invalid("Burst", fmt.Sprintf("%d, want at most 10^15 on Redis", l.Burst))
	case int64(l.Rate.N) > maxCount || l.Rate.Per > maxPer:
		return check.Invalid("Rate", l.Rate.String()+", want at most 10^15 in at most 100 years on Redis")
	}
	return nil
}
