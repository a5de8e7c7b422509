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

// Positions in headers.
const (
	limit = iota
	remaining
	reset
)

func names() [3]string { return [...]string{limitName, remainingName, resetName} }

func (v *headers) fill(quota string, d *sluice.Decision) {
	var room [40]byte
	text := strconv.AppendInt(room[:0], int64(d.Remaining), 10)
	both := string(strconv.AppendInt(text, seconds(d.ResetAfter), 10))
	v[limit], v[remaining], v[reset] = quota, both[:len(text)], both[len(text):]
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

// others returns the values that a handler has put in h, where v was set before.
func (v *headers) others(h http.Header) (theirs headers) {
	for i, name := range names() {
		values := h[name]
		untouched := len(values) == 1 && &values[0] == &v[i] // an equal value may be the handler's
		addedTo := len(values) > 1 && values[0] == v[i]
		if untouched || addedTo {
			values = values[1:]
		}
		if len(values) > 0 {
			theirs[i] = values[0]
		}
	}
	return theirs
}

// tighterThan reports whether v has less remaining than ours.
func (v *headers) tighterThan(ours *headers) bool {
	left, err := strconv.ParseFloat(v[remaining], 64)
	oursLeft, _ := strconv.ParseFloat(ours[remaining], 64)
	return err == nil && left < oursLeft
}

// replace is set for a handler's headers, of which some may be missing.
func (v *headers) replace(h http.Header) {
	for i, name := range names() {
		delete(h, name)
		if v[i] != "" {
			h[name] = []string{v[i]}
		}
	}
}
