package redislimit

import "time"

// The operations of lua/main.lua. Each entry of a request is a count's key and
// terms, and then:
const (
	// opTake: the level that the count must not be above, and the cost. It charges
	// every entry or none. Reply, for each: tokens used, time to retry, time to reset.
	opTake = iota + 1
	// opPeek is opTake that charges nothing.
	opPeek
	// opRefund, one entry: the time of a charge, and its cost. Reply: tokens used.
	opRefund
	// opSettle, one entry: the quota, a Replica's running total, how much of that is
	// known to be paid, and its receipt's key. It charges as much as fits.
	// Reply: how much is paid, tokens used, and the waits of a forecast.
	opSettle
)

const takeReply = 3 // numbers for each entry

// request is one atomic operation. Its keys live on one server.
type request struct {
	keys  []string
	args  []int64 // the operation, the number of entries, then the entries
	width int     // of the reply

	batch *batch
	reply []int64
	now   int64 // the server's time
	err   error

	// Room for one entry, so that Take makes one allocation here, not three.
	oneKey   [1]string
	oneEntry [7]int64
}

func newRequest(op int64) *request {
	r := new(request)
	r.keys, r.args = r.oneKey[:0], append(r.oneEntry[:0], op, 0)
	return r
}

func (r *request) add(key string, t terms, x, y int64, width int) *request {
	r.keys = append(r.keys, key)
	r.args = append(r.args, int64(t.algorithm), t.rate, t.per, x, y)
	r.args[1]++
	r.width += width
	return r
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }
