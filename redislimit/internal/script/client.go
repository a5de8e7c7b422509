package script

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/link"
)

// Client is a reserve.Store whose counts are in Redis, under a prefix.
type Client struct {
	*link.Link
	prefix string
}

// NewClient returns a Client of the script with the given source. It does not connect.
func NewClient(client redis.UniversalClient, source, prefix string, timeout time.Duration) *Client {
	return &Client{Link: link.New(client, source, routeName(prefix), timeout), prefix: prefix}
}

// Reserve implements reserve.Store.
func (c *Client) Reserve(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	if err := cmp.Or(ctx.Err(), Check(req)); err != nil {
		return err
	}
	switch {
	case c.Closed():
		return sluice.ErrClosed
	case isTake(req):
		return c.take(ctx, req, reply)
	case needsNoRedis(req):
		*reply = reserve.Reply{Counts: make([]reserve.Count, len(req.Limits))}
		return nil
	case c.Apart() && severalKeys(req):
		return c.reserveApart(ctx, req, reply)
	}
	r := encode(c.prefix, req, options{})
	err := c.finish(ctx, req, options{}, r, c.Call(ctx, r), reply)
	if errors.Is(err, link.ErrApart) && divisible(req) {
		return c.reserveApart(ctx, req, reply)
	}
	return err
}

// ReserveAll is Reserve for valid requests, each on one Key, that share round trips.
func (c *Client) ReserveAll(ctx context.Context, reqs []reserve.Request) ([]reserve.Reply, []error) {
	return c.reserveAll(ctx, reqs, options{})
}

func (c *Client) reserveAll(ctx context.Context, reqs []reserve.Request, o options) ([]reserve.Reply, []error) {
	rs := make([]*link.Request, len(reqs))
	for i := range reqs {
		rs[i] = encode(c.prefix, &reqs[i], o)
	}
	replies, errs := make([]reserve.Reply, len(reqs)), c.CallAll(ctx, rs)
	for i := range reqs {
		errs[i] = c.finish(ctx, &reqs[i], o, rs[i], errs[i], &replies[i])
	}
	return replies, errs
}

// finish fills in the reply to a request that was sent as r, and ended with err.
//
// While a slot moves, Redis refuses a script unless all its keys exist, or it has only one. The
// calls then go on with the counts alone, which is safe. A pause fails instead, to be sent again.
func (c *Client) finish(ctx context.Context, req *reserve.Request, o options, r *link.Request, err error, reply *reserve.Reply) error {
	if errors.Is(err, link.ErrApart) && canDoWithCounts(req, r) {
		o.countsOnly = true
		r = encode(c.prefix, req, o)
		err = c.Call(ctx, r)
	}
	if err == nil {
		decode(req, r, reply)
	}
	return err
}

func canDoWithCounts(req *reserve.Request, sent *link.Request) bool {
	hadSideKeys := len(req.Limits) > 0 && len(sent.Keys) > len(req.Limits)
	return hadSideKeys && req.Waiter.Pause == 0 && !severalKeys(req)
}

// needsNoRedis reports whether a request has no limits, or only those with a rate of 0. Such
// claims are refused even while Redis is down.
func needsNoRedis(req *reserve.Request) bool {
	counted := slices.ContainsFunc(req.Limits, func(l reserve.Limit) bool { return l.Rate.N > 0 })
	return !counted && !req.Reset && len(req.Waiter.Scopes) == 0
}

// IsClaim reports whether a request is that of Take, TakeAll or Peek.
func IsClaim(req *reserve.Request) bool {
	waits := req.MaxWait > 0 || len(req.Waiter.Scopes) > 0
	return req.Plain() && oneCall(req) && !waits
}

func oneCall(req *reserve.Request) bool { return len(req.Calls) == 1 && req.Calls[0].Times == 1 }
