package script

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
)

// This file is for Rekey, which finds counts by their names in Redis, and does not know their limits.

// Name is the name in Redis of a count, or of something that is kept beside one.
type Name struct {
	Head   string // up to the hash tag
	Key    string // as it stands in the hash tag
	Beside bool   // it goes on after the hash tag

	algorithm reserve.Algorithm
	per       time.Duration
}

var namePattern = regexp.MustCompile(`(?s)^(v1:(?:tb|(fw|sw|sl):(\d+)):(?:[^:{]+:){0,2})\{([^}]+)\}(.*)`)

// ParseName takes a key in Redis apart. It fails unless that belongs to a count under the prefix.
func ParseName(prefix, name string) (_ Name, ok bool) {
	m := namePattern.FindStringSubmatch(strings.TrimPrefix(name, prefix))
	if m == nil {
		return Name{}, false
	}
	head, kind, period, key, rest := m[1], m[2], m[3], m[4], m[5]
	algorithm := reserve.TokenBucket
	for a := reserve.FixedWindow; a <= reserve.SlidingLog; a++ {
		if kind == windowCode(a) {
			algorithm = a
		}
	}
	per, _ := strconv.ParseInt(period, 10, 64) // a bucket has none
	return Name{Head: prefix + head, Key: key, Beside: rest != "", algorithm: algorithm, per: time.Duration(per)}, true
}

// Used returns the tokens in use of the count under a key in Redis, which is of the same kind as name.
func (c *Client) Used(ctx context.Context, name Name, key string) (int64, error) {
	l := reserve.Limit{Algorithm: name.algorithm, Rate: sluice.Rate{Per: name.per}, Quota: 4 * MaxCount}
	req, reply := reserve.Request{Limits: []reserve.Limit{l}, Peek: true}, reserve.Reply{}
	r := encode(c.prefix, &req, options{})
	r.Keys[0] = key
	if err := c.finish(ctx, &req, options{}, r, c.Call(ctx, r), &reply); err != nil {
		return 0, err
	}
	return l.Quota - reply.Counts[0].Remaining, nil
}
