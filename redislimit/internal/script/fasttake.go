package script

import (
	"context"
	"strconv"

	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/link"
)

// A server makes a Take for each request, so it has a short cut: a smaller form, in which many on
// one key are served as one. The other half is lua/fasttake.lua, which states the form.

// isTake reports whether a request is for one call on one limit, now, with nothing out of the ordinary.
func isTake(req *reserve.Request) bool {
	if !IsClaim(req) || req.Peek || len(req.Limits) != 1 {
		return false
	}
	l, cost := &req.Limits[0], req.Calls[0].Cost[0]
	plainLimit := l.Zone == nil && l.Margin == 0 && l.Keep == 0
	return plainLimit && cost > 0 && cost <= l.Quota
}

// take is Reserve for such a request.
func (c *Client) take(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	r := encodeTake(c.prefix, req)
	if err := c.Call(ctx, r); err != nil {
		return err
	}
	decodeTake(req, r, reply)
	return nil
}

// takeRequest has room for its key and its text in the same allocation.
type takeRequest struct {
	link.Request
	keys [1]string
	text [48]byte
}

func encodeTake(prefix string, req *reserve.Request) *link.Request {
	l, cost := &req.Limits[0], req.Calls[0].Cost[0]
	t := &takeRequest{keys: [1]string{countName(prefix, l)}}
	rate, per := terms(l)
	text := strconv.AppendInt(t.text[:0], int64(l.Algorithm), 10)
	for _, n := range [...]int64{rate, per, l.Quota - cost, cost} {
		text = strconv.AppendInt(append(text, ','), n, 10)
	}
	t.Keys, t.Args, t.Merge = t.keys[:], text, true
	return &t.Request
}

// decodeTake finds one caller's part in the reply to Takes that were served as one.
func decodeTake(req *reserve.Request, r *link.Request, reply *reserve.Reply) {
	used, count, booked := r.Reply[0], reserve.Count{Reset: micros(r.Reply[1])}, r.Callers
	if len(r.Reply) > 2 {
		booked = r.Reply[2]
	}
	*reply = reserve.Reply{Now: micros(r.Now), Starts: reply.Starts[:0], Counts: reply.Counts[:0]}
	if r.Turn < booked {
		used -= (booked - 1 - r.Turn) * req.Calls[0].Cost[0] // those after it
		reply.Starts = append(reply.Starts, reply.Now)
	} else {
		count.Wait = micros(r.Reply[3])
	}
	count.Remaining = max(req.Limits[0].Quota-used, 0)
	reply.Counts = append(reply.Counts, count)
}
