package redislimit

import (
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// The operations of lua/main.lua. A request has an argument, and entries that are
// each a count's key, its terms and two numbers. No reply begins below 0.
const (
	// opTake charges every entry or none, as many times as fit.
	//  Argument: the most times; 0 only looks.
	//  Entry: the level that the count must not be above, and the cost.
	//  Reply: the times granted; then for each entry the tokens in use, the wait
	//  for one more time if any was refused, and the wait until none is in use.
	opTake = iota + 1
	// opRefund undoes a charge.
	//  Argument: the time of the charge.
	//  Entry: 0, and the cost.
	//  Reply: the tokens in use.
	opRefund
	// opSettle charges as much as fits of what a Replica owes. A second key names its receipt.
	//  Argument: how much of the total is known to be paid.
	//  Entry: the quota, and the Replica's running total.
	//  Reply: how much is paid, the tokens in use, and the waits of a forecast.
	opSettle
)

// The places in a request's args.
const (
	argOp = iota
	argEntries
	argArgument
	argFirstEntry
)

const entryWidth = 5 // its terms and its two numbers

// request is one atomic operation. Its keys live on one server.
type request struct {
	keys []string
	args []int64

	batch *batch
	turn  int64 // among the identical requests that share its reply
	reply []int64
	now   int64 // the server's time
	err   error

	abandoned bool // its caller left after it was sent

	// Room for one entry, so that Take makes one allocation here, not three.
	oneKey   [1]string
	oneEntry [argFirstEntry + entryWidth]int64
}

func newRequest(op, argument int64) *request {
	r := new(request)
	r.keys, r.args = r.oneKey[:0], append(r.oneEntry[:0], op, 0, argument)
	return r
}

func (r *request) add(key string, t terms, x, y int64) *request {
	r.keys = append(r.keys, key)
	r.args = append(r.args, int64(t.algorithm), t.rate, t.per, x, y)
	r.args[argEntries]++
	return r
}

// width returns the length of the reply.
func (r *request) width() int {
	switch r.args[argOp] {
	case opTake:
		return 1 + 3*len(r.keys)
	case opSettle:
		return 2 + steps + 1
	}
	return 1
}

// repeats reports whether r is the same single claim as other. The script serves
// a row of those as one, which is what makes a hot key cheap.
func (r *request) repeats(other *request) bool {
	return r.keys[0] == other.keys[0] && len(r.keys) == 1 && r.args[argOp] == opTake && r.args[argArgument] == 1 &&
		slices.Equal(r.args, other.args)
}

// granted reports whether an opTake was charged.
func (r *request) granted() bool { return r.turn < r.reply[0] }

// refunds returns the requests that undo what r has charged, if it is an opTake.
func (r *request) refunds() (rs []*request) {
	if r.err != nil || r.args[argOp] != opTake || !r.granted() {
		return nil
	}
	for i, key := range r.keys {
		e := r.args[argFirstEntry+i*entryWidth:]
		if cost := e[entryWidth-1]; cost > 0 {
			rs = append(rs, newRequest(opRefund, r.now).add(key, terms{sluice.Algorithm(e[0]), e[1], e[2]}, 0, cost))
		}
	}
	return rs
}

// outcome returns the i-th entry's part of the reply to an opTake, for the given cost.
func (r *request) outcome(i int, cost int64) (used int64, retryAfter, resetAfter time.Duration) {
	reply := r.reply[1+3*i:]
	if !r.granted() {
		return reply[0], micros(reply[1]), micros(reply[2])
	}
	later := r.reply[0] - 1 - r.turn
	return reply[0] - later*cost, 0, micros(reply[2])
}

// fits reports whether no entry of an opTake that only looked has to wait.
func (r *request) fits() bool {
	for i := range r.keys {
		if _, wait, _ := r.outcome(i, 0); wait > 0 {
			return false
		}
	}
	return true
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }
