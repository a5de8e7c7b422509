package script

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/redislimit/internal/link"
)

// Limits checks a booking, and returns a demand with no cost for each of its limits.
func Limits(req *booking.Request) ([]Demand, error) {
	ds := make([]Demand, len(req.Limits))
	for i := range ds {
		c := sluice.Claim{Key: req.Key, Limit: Plain(&req.Limits[i])}
		if err := countable(c.Limit); err != nil {
			return nil, err
		}
		ds[i] = Demand{ID: identify(&c), Limit: c.Limit}
		ds[i].ID.name = req.Limits[i].Name
	}
	return ds, req.Check()
}

// Book checks a booking, and returns the request that carries it out.
func Book(prefix string, req *booking.Request) (*link.Request, error) {
	if _, err := Limits(req); err != nil {
		return nil, err
	}
	key := identify(&sluice.Claim{Key: req.Key}).Key
	r := book(prefix, key, req)
	// The caller may reuse req as soon as it has left.
	asked := booking.Request{Limits: slices.Clone(req.Limits), Calls: slices.Clone(req.Calls)}
	for i := range asked.Calls {
		asked.Calls[i].Cost = slices.Clone(asked.Calls[i].Cost)
	}
	r.Undo = func(r *link.Request) []*link.Request {
		var reply booking.Reply
		Booked(&reply, &asked, r)
		if len(reply.Grants) == 0 {
			return nil
		}
		return []*link.Request{giveBack(prefix, key, asked.Refunds(reply.Grants))}
	}
	return r, nil
}

// book encodes a booking on a key that is fit for a hash tag.
func book(prefix, key string, req *booking.Request) *link.Request {
	r := &link.Request{Op: opBook}
	var ids []CountID
	var counts, rest []int64
	// add appends the terms of a limit, and returns the number of its count.
	add := func(l *booking.Limit) int64 {
		id, t := CountID{key, sluice.Algorithm(l.Algorithm), l.ID().Per, l.Name}, TermsOf(Plain(l))
		rest = append(rest, t.rate, t.per, roundUp(l.Margin))
		if !slices.Contains(ids, id) {
			ids, r.Keys = append(ids, id), append(r.Keys, id.Name(prefix))
			counts = append(counts, id.number(), int64(l.Algorithm))
		}
		return int64(slices.Index(ids, id) + 1)
	}
	for i := range req.Limits {
		l := &req.Limits[i]
		add(l)
		rest = append(rest, l.Quota(), l.Quota()-l.Level(0, req.Headroom))
	}
	// The latest go first, since a refund to a sliding log rewrites the marks after it.
	needsLine := req.Pause > 0
	for _, c := range slices.SortedStableFunc(slices.Values(req.Corrections), func(a, b booking.Correction) int {
		return cmp.Compare(b.Receipt.Start, a.Receipt.Start)
	}) {
		count := add(&c.Limit)
		rest = append(rest, count, c.Receipt.Serial, c.Receipt.Start, min(max(c.N, -MaxCount), MaxCount))
		needsLine = needsLine || c.N > 0 || req.Owner == 0
	}
	for _, call := range req.Calls {
		rest = append(append(rest, min(int64(call.Times), MaxCount)), call.Cost...)
	}
	r.Args = slices.Concat([]int64{
		int64(req.Owner%MaxCount + min(req.Owner, 1)), int64(req.Seq), roundUp(req.Pause), int64(req.Horizon / time.Microsecond), int64(req.Tier),
		roundUp(req.Probe), int64(len(ids)), int64(len(req.Limits)), int64(len(req.Corrections)), int64(len(req.Calls)),
	}, counts, rest)

	// While a slot moves, Redis serves a request on one key only. Calls then go on with no
	// line, and refunds are lost. A pause or a debt fails instead, so that it is sent again.
	if line := (CountID{Key: key}).line(prefix); needsLine || len(ids) == 0 {
		r.Keys = append(r.Keys, line)
	} else {
		r.Receipt = line
	}
	return r
}

// giveBack returns the request that makes refunds for a caller who has left.
func giveBack(prefix, key string, refunds []booking.Correction) *link.Request {
	return book(prefix, key, &booking.Request{Corrections: refunds})
}

// Booked fills in the reply to an answered Book.
func Booked(reply *booking.Reply, req *booking.Request, r *link.Request) {
	n := r.Reply
	*reply = booking.Reply{Grants: reply.Grants[:0], Counts: reply.Counts[:0], Paused: Micros(n[0]), Wait: Micros(n[1]), Retry: Micros(n[2])}
	for i := range req.Limits {
		n = n[3:]
		reply.Counts = append(reply.Counts, booking.Count{Remaining: max(req.Limits[i].Quota()-n[0], 0), Wait: Micros(n[1]), ResetAfter: Micros(n[2])})
	}
	for g := range slices.Chunk(n[3:], 3) {
		reply.Grants = append(reply.Grants, booking.Grant{Times: int(g[0]), Wait: Micros(g[1]), Receipt: booking.Receipt{Serial: g[2], Start: r.Now + g[1]}})
	}
}

// Lend is Take with charge, for claims that may be refunded later.
func Lend(prefix string, ds []Demand) *link.Request {
	r := Take(prefix, ds, true)
	r.Op, r.Merge = opLend, false
	for _, d := range ds {
		r.Keys, r.Args = append(r.Keys, d.ID.line(prefix)), append(r.Args, d.ID.number())
	}
	if len(ds) == 1 { // it can do without its line while a slot moves
		r.Keys, r.Receipt = r.Keys[:1], r.Keys[1]
	}
	lent := slices.Clone(ds) // under a name of its own, so that the caller's ds can stay on the stack
	r.Undo = func(r *link.Request) (rs []*link.Request) {
		for i, d := range lent {
			if d.Last && Fits(r) {
				rs = append(rs, giveBack(prefix, d.ID.Key, []booking.Correction{{Limit: booking.LimitOf(d.Limit), Receipt: receipt(r, len(lent), i), N: -d.Cost}}))
			}
		}
		return rs
	}
	return r
}

// Receipts fills in the receipts for the demands of an answered request, if it is a Lend.
func Receipts(charges []booking.Charge, ds []Demand, r *link.Request) {
	for i := 0; i < len(ds) && r.Op == opLend; i++ {
		charges[ds[i].Place].Receipt = receipt(r, len(ds), i)
	}
}

func receipt(r *link.Request, demands, i int) booking.Receipt {
	return booking.Receipt{Serial: r.Reply[1+3*demands+i], Start: r.Now}
}

// Plain returns a limit without its name and margin.
func Plain(l *booking.Limit) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.Algorithm(l.Algorithm), Rate: l.Rate, Burst: l.Burst}
}

// roundUp converts a pause or a margin to microseconds.
func roundUp(d time.Duration) int64 {
	return int64((min(max(d, 0), maxPer) + time.Microsecond - 1) / time.Microsecond)
}
