package link

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// ErrApart is the error of a request whose keys Redis will not serve together:
// they are in different slots, or their slot is moving. Nothing has run.
var ErrApart = errors.New("redislimit: Redis cannot serve these keys in one script")

// Request is one atomic operation of the script.
type Request struct {
	Op   int
	Keys []string // at least one; the first picks the node
	Args []int64  // below 2^53
	// Merge lets a row of identical requests be served as one, which is what makes
	// a hot key cheap. The script is told how many they are, and they share a Reply.
	Merge bool
	// Receipt, if set, is sent as one more key. The script notes there what it did,
	// so that a repeat does nothing. While a slot moves, Redis refuses a script
	// whose keys do not all exist, so the request then goes without its Receipt.
	Receipt string
	// Undo, if set, returns what to post if the caller has left when the Reply comes.
	Undo func(*Request) []*Request

	Reply []int64
	Now   int64 // the server's time, in microseconds
	Turn  int64 // among the merged requests, from 0

	err       error
	batch     *batch
	abandoned bool // its caller left after it was sent
	posted    bool
	resends   int

	// Room for one claim, so that Take makes one allocation here, not three.
	oneKey   [1]string
	fiveArgs [5]int64
}

// NewRequest returns a request with no keys or arguments so far.
func NewRequest(op int) *Request {
	r := &Request{Op: op}
	r.Keys, r.Args = r.oneKey[:0], r.fiveArgs[:0]
	return r
}

// width returns the number of keys that are sent.
func (r *Request) width() int { return len(r.Keys) + min(len(r.Receipt), 1) }

// like reports whether two requests differ in nothing but their keys' names.
func (r *Request) like(other *Request) bool {
	return r.Op == other.Op && r.width() == other.width() && slices.Equal(r.Args, other.Args)
}

// repeats reports whether r may be merged with the request before it.
func (r *Request) repeats(before *Request) bool {
	return r.Merge && before.Merge && slices.Equal(r.Keys, before.Keys) && r.like(before)
}

// encode returns the command that serves the requests. Decoding numbers is much of
// the script's work, so a row of like requests shares one argument: a JSON array of
// their Args, then Op, the keys of each, how many they are, and how many are merged
// in each. Five claims on one key end in 1,1,5, and on five keys in 1,5,1.
func encode(command, script string, requests []*Request) []any {
	cmd := append(make([]any, 0, len(requests)+4), command, script, nil)
	rows := make([]any, 0, 4)
	for len(requests) > 0 {
		first, n, merged := requests[0], 1, 1
		for ; merged < len(requests) && requests[merged].repeats(first); merged++ {
			requests[merged].Turn = int64(merged)
		}
		for merged == 1 && n < len(requests) && requests[n].like(first) && (n+1 == len(requests) || !requests[n+1].repeats(requests[n])) {
			n++
		}
		for _, r := range requests[:n] {
			r.Turn = 0
			for _, key := range r.Keys {
				cmd = append(cmd, key)
			}
			if r.Receipt != "" {
				cmd = append(cmd, r.Receipt)
			}
		}
		row := append(make([]byte, 0, 64), '[')
		numbers := append(append(make([]int64, 0, 16), first.Args...), int64(first.Op), int64(first.width()), int64(n), int64(merged))
		for _, number := range numbers {
			row = append(strconv.AppendInt(row, number, 10), ',')
		}
		row[len(row)-1] = ']'
		rows, requests = append(rows, row), requests[n*merged:]
	}
	cmd[2] = len(cmd) - 3
	return append(cmd, rows...)
}

// deliver shares out the script's reply: the time, then for each request a length
// and that many numbers. After a negative length they are the bytes of an error.
func deliver(reply []int64, requests []*Request) {
	next := 1
	for i, r := range requests {
		if r.Turn > 0 {
			r.Reply, r.Now, r.err = requests[i-1].Reply, requests[i-1].Now, requests[i-1].err
			continue
		}
		if next >= len(reply) || max(reply[next], -reply[next]) >= int64(len(reply)-next) {
			r.err = errors.New("redislimit: the reply from Redis is too short")
			continue
		}
		length := int(reply[next])
		r.Now, r.Reply = reply[0], reply[next+1:][:max(length, -length)]
		next += 1 + len(r.Reply)
		if length < 0 {
			text := make([]byte, -length)
			for j := range text {
				text[j] = byte(r.Reply[j])
			}
			r.err = explain(fmt.Errorf("cannot use %q: %s", r.Keys, text))
		}
	}
}
