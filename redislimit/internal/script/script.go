// Package script holds the Lua that keeps counts in Redis, and makes the requests
// that it serves. Each operation is a file in lua/, which states its arguments and
// its reply, and a function here.
package script

import (
	"crypto/rand"
	"embed"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/link"
)

// The operations, in the order of their files in Source.
const (
	opTake = iota
	opSettle
	opReset // from here on, they use a key's line
	opRefund
	opLend
	opBook
)

//go:embed lua
var lua embed.FS

// Source returns the script. An operation is a branch of one function, so it costs
// nothing in a run that does not use it.
func Source() string {
	read := func(name string) string {
		text, _ := lua.ReadFile("lua/" + name + ".lua") // it is embedded
		return string(text)
	}
	var branches strings.Builder
	for op, name := range []string{opTake: "take", opSettle: "settle", opReset: "reset", opRefund: "refund", opLend: "lend", opBook: "book"} {
		if op == opReset {
			branches.WriteString(read("line")) // every branch before it has returned
		}
		fmt.Fprintf(&branches, "if op == %d then\n%send\n", op, read(name))
	}
	return read("prelude") + read("fast") + read("bucket") + read("window") + read("log") +
		strings.Replace(read("main"), "--[[operations]]", branches.String(), 1)
}

// add appends a count to a request: its key, its terms, and two more numbers.
func add(r *link.Request, key string, t Terms, x, y int64) *link.Request {
	r.Keys, r.Args = append(r.Keys, key), append(r.Args, int64(t.algorithm), t.rate, t.per, x, y)
	return r
}

// Take returns the request that charges all the demands or none. Without charge it
// only finds out whether they fit.
func Take(prefix string, ds []Demand, charge bool) *link.Request {
	r := link.NewRequest(opTake)
	r.Merge, r.Undo = len(ds) == 1 && charge, refunds
	for i := range ds {
		d, cost := &ds[i], int64(0)
		if charge && d.Last {
			cost = d.Cost
		}
		add(r, d.ID.Name(prefix), TermsOf(d.Limit), d.Quota()-d.Cost, cost)
	}
	return r
}

// Look returns a Take that only reads the count under a name, which is of id's kind.
func Look(name string, id CountID) *link.Request {
	return add(link.NewRequest(opTake), name, Terms{algorithm: id.algorithm}, 0, 0)
}

// Used returns the tokens in use of the first count of an answered Take.
func Used(r *link.Request) int64 { return r.Reply[1] }

// Fits reports whether the demands of an answered Take fitted.
func Fits(r *link.Request) bool { return r.Turn < r.Reply[0] }

// Decide fills in the decisions for the demands of an answered Take.
func Decide(out []sluice.Decision, ds []Demand, r *link.Request, allowed bool) {
	for i := range ds {
		d, reply := &ds[i], r.Reply[1+3*i:]
		used, wait := reply[0], reply[1]
		if Fits(r) { // leave out what was merged behind it
			used, wait = used-(r.Reply[0]-1-r.Turn)*d.Cost, 0
		}
		out[d.Place] = sluice.Decision{
			Allowed:    allowed,
			Remaining:  int(max(d.Quota()-used, 0)),
			RetryAfter: Micros(wait),
			ResetAfter: Micros(reply[2]),
		}
	}
}

// refunds returns the requests that undo what an answered Take has charged.
func refunds(r *link.Request) (rs []*link.Request) {
	for i, key := range r.Keys {
		a := r.Args[5*i:]
		if !Fits(r) || a[4] == 0 {
			continue
		}
		refund := add(link.NewRequest(opRefund), key, Terms{sluice.Algorithm(a[0]), a[1], a[2]}, a[4], r.Now)
		refund.Receipt = key + ":" + rand.Text()[:16]
		// A bucket's refund is not safe without its line, and so is lost while a slot moves.
		if prefix, _, _ := strings.Cut(key, "v1:tb:{"); a[0] == int64(sluice.TokenBucket) {
			id, _, _ := Parse(prefix, key)
			refund.Keys, refund.Args = append(refund.Keys, id.line(prefix)), append(refund.Args, id.number())
		}
		rs = append(rs, refund)
	}
	return rs
}

// Reset returns the request that forgets a count.
func Reset(prefix string, id CountID) *link.Request {
	return &link.Request{Op: opReset, Keys: []string{id.Name(prefix)}, Receipt: id.line(prefix), Args: []int64{id.number()}}
}

// Settle returns the request that charges a Replica's total, less what is paid, as
// far as that leaves at most ceiling in use.
func Settle(key, receipt string, t Terms, ceiling, total, paid int64) *link.Request {
	r := add(link.NewRequest(opSettle), key, t, ceiling, total)
	r.Args, r.Receipt = append(r.Args, paid), receipt
	return r
}

// Micros converts a wait in a reply.
func Micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }
