package script

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
)

// The largest settings that Lua's doubles count exactly.
const (
	MaxCount = 1_000_000_000_000_000
	maxPer   = 100 * 365 * 24 * time.Hour
)

const maxPlainKey = 100 // bytes

// CountID names a count: a bucket's belongs to its key, and a window's to its
// key, algorithm and period.
type CountID struct {
	Key       string // fit for a hash tag
	algorithm sluice.Algorithm
	per       time.Duration
	name      string // as in booking.Limit
}

func identify(c *sluice.Claim) CountID {
	id := CountID{algorithm: c.Limit.Algorithm}
	if id.algorithm != sluice.TokenBucket {
		id.per = c.Limit.Rate.Per
	}
	return id.WithKey(c.Key)
}

// WithKey returns the same kind of count for a claim's key.
func (id CountID) WithKey(key string) CountID {
	id.Key = key
	if key == "" || key[0] == '#' || len(key) > maxPlainKey || strings.Contains(key, "}") {
		sum := sha256.Sum256([]byte(key))
		id.Key = "#" + hex.EncodeToString(sum[:16])
	}
	return id
}

var namePattern = regexp.MustCompile(`(?s)^v1:(?:tb|(fw|sw|sl):(\d+)):(?:([^:{]+):)?\{([^}]+)\}(.*)`)

// Parse is the inverse of [CountID.Name]. It also takes the name of a receipt.
func Parse(prefix, name string) (id CountID, receipt, ok bool) {
	m := namePattern.FindStringSubmatch(strings.TrimPrefix(name, prefix))
	if m == nil {
		return id, false, false
	}
	per, _ := strconv.ParseInt(m[2], 10, 64) // a bucket has none
	id = CountID{Key: m[4], per: time.Duration(per)}
	id.algorithm = map[string]sluice.Algorithm{"": sluice.TokenBucket, "fw": sluice.FixedWindow, "sw": sluice.SlidingWindow, "sl": sluice.SlidingLog}[m[1]]
	id.name, _ = url.QueryUnescape(m[3]) // a bad escape fails the check below
	return id, m[5] != "", id.Name(prefix)+m[5] == name
}

// Name returns the count's key in Redis. Counts outlive releases: a change to
// this layout, or to what the keys hold, needs a new version.
func (id CountID) Name(prefix string) string {
	var name string
	if id.name != "" {
		name = url.QueryEscape(id.name) + ":"
	}
	if id.algorithm == sluice.TokenBucket {
		return prefix + "v1:tb:" + name + "{" + id.Key + "}"
	}
	code := [...]string{sluice.FixedWindow: "fw", sluice.SlidingWindow: "sw", sluice.SlidingLog: "sl"}[id.algorithm]
	return prefix + "v1:" + code + ":" + strconv.FormatInt(int64(id.per), 10) + ":" + name + "{" + id.Key + "}"
}

// Named reports whether the count is one that only a booking can reach.
func (id CountID) Named() bool { return id.name != "" }

// line returns the key in Redis of the line of the count's Key. See lua/line.lua.
func (id CountID) line(prefix string) string { return prefix + "v1:line:{" + id.Key + "}" }

// number stands for the count in that line.
func (id CountID) number() int64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(id.Name(""))) // it never fails
	return int64(h.Sum64() >> 12)
}

// Terms are a limit as the script takes it: rate tokens in per microseconds.
type Terms struct {
	algorithm sluice.Algorithm
	rate, per int64
}

// TermsOf converts a limit. A period is rounded up to a microsecond, unless it is a
// bucket's whose rate can be scaled exactly.
func TermsOf(l sluice.Limit) Terms {
	const micro = int64(time.Microsecond)
	n, per := int64(l.Rate.N), int64(l.Rate.Per)
	if l.Algorithm == sluice.TokenBucket && per%micro != 0 && per <= MaxCount && n <= MaxCount/micro {
		return Terms{l.Algorithm, n * micro, per}
	}
	return Terms{l.Algorithm, n, (per + micro - 1) / micro}
}

// Demand is a valid claim, among those of its call.
type Demand struct {
	ID    CountID
	Limit sluice.Limit
	Place int   // in the call
	Cost  int64 // of all the call's claims on this count
	Last  bool  // of those claims: the one that charges
}

// Quota returns the most that may be in use.
func (d *Demand) Quota() int64 { return int64(d.Limit.Quota()) }

// Paused reports whether the rate is 0, which refuses the claim for one period.
func (d *Demand) Paused() bool { return d.Limit.Rate.N == 0 }

// Pause returns the decision for a paused demand.
func (d *Demand) Pause() sluice.Decision {
	return sluice.Decision{RetryAfter: d.Limit.Rate.Per, ResetAfter: d.Limit.Rate.Per}
}

// Demands checks a call, and appends a demand for each claim to an empty slice.
func Demands(ctx context.Context, ds []Demand, cs []sluice.Claim) ([]Demand, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for i := range cs {
		c := &cs[i]
		cost, err := limit.Cost(c)
		if err = cmp.Or(err, countable(c.Limit)); err != nil {
			return nil, err
		}
		ds = append(ds, Demand{ID: identify(c), Limit: c.Limit, Place: i, Cost: min(cost, MaxCount+1), Last: true})
	}
	if len(ds) > 1 {
		return ds, addUp(ds)
	}
	return ds, nil
}

func addUp(ds []Demand) error {
	last := make(map[CountID]int)
	for i := range ds {
		if j, ok := last[ds[i].ID]; ok {
			ds[i].Cost, ds[j].Last = min(ds[i].Cost+ds[j].Cost, 2*MaxCount), false
		}
		last[ds[i].ID] = i
	}
	for i := range ds {
		ds[i].Cost = ds[last[ds[i].ID]].Cost
		if err := limit.CanFit(uint64(ds[i].Cost), &ds[i].Limit); err != nil {
			return err
		}
	}
	return nil
}

func countable(l sluice.Limit) error {
	switch {
	case int64(l.Burst) > MaxCount:
		return check.Invalid("Burst", fmt.Sprintf("%d, want at most 10^15 on Redis", l.Burst))
	case int64(l.Rate.N) > MaxCount || l.Rate.Per > maxPer:
		return check.Invalid("Rate", l.Rate.String()+", want at most 10^15 in at most 100 years on Redis")
	}
	return nil
}

// Count checks a claim whose cost does not matter, and names its count.
func Count(ctx context.Context, c sluice.Claim) (CountID, error) {
	return identify(&c), cmp.Or(ctx.Err(), c.Limit.Validate())
}
