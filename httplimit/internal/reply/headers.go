// Package reply tells a client about its limit, and watches what a handler answers.
package reply

import (
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// The names are canonical, so that they can index a Header.
const (
	limitName     = "X-Ratelimit-Limit"
	remainingName = "X-Ratelimit-Remaining"
	resetName     = "X-Ratelimit-Reset"
)

// headers are the values of the three, in that order. A Header is given slices of
// this array, where Header.Set would allocate for each.
type headers [3]string

func (v *headers) fill(quota string, d *sluice.Decision) {
	var room [40]byte
	text := strconv.AppendInt(room[:0], int64(d.Remaining), 10)
	both := string(strconv.AppendInt(text, seconds(d.ResetAfter), 10))
	v[0], v[1], v[2] = quota, both[:len(text)], both[len(text):]
}

func (v *headers) set(h http.Header) {
	h[limitName], h[remainingName], h[resetName] = v[0:1:1], v[1:2:2], v[2:3:3]
}

// Refusal sets the headers of a refused request. A cost that can never fit gets
// only the limit, since no time to come back would be true.
func Refusal(h http.Header, quota string, d *sluice.Decision) {
	if d.RetryAfter == arith.Never {
		h[limitName] = []string{quota}
		return
	}
	values := &struct {
		headers
		retry [1]string
	}{retry: [1]string{strconv.FormatInt(max(seconds(d.RetryAfter), 1), 10)}}
	values.fill(quota, d)
	values.set(h)
	h["Retry-After"] = values.retry[:]
}

// seconds rounds up, so that a client who waits as told is not early.
func seconds(d time.Duration) int64 {
	return int64(arith.Add(d, time.Second-1) / time.Second)
}

// keepTighter leaves one set of headers in h: v, or the handler's if that has less
// remaining or is a refusal. It reports whether the handler had a set.
func (v *headers) keepTighter(h http.Header, status int) bool {
	names, theirs, found := [...]string{limitName, remainingName, resetName}, [3][]string{}, false
	for i, name := range names {
		values := h[name]
		if len(values) > 0 && &values[0] == &v[i] || len(values) > 1 && values[0] == v[i] {
			values = values[1:]
		}
		theirs[i], found = values, found || len(values) > 0
	}
	if !found {
		return false
	}
	tighter := status == http.StatusTooManyRequests
	if len(theirs[1]) > 0 {
		ours, _ := strconv.ParseFloat(v[1], 64)
		left, err := strconv.ParseFloat(theirs[1][0], 64)
		tighter = tighter || err == nil && left < ours
	}
	if !tighter {
		v.set(h)
		return true
	}
	for i, name := range names {
		if delete(h, name); len(theirs[i]) > 0 {
			h[name] = theirs[i][:1]
		}
	}
	return true
}
