package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/filelimit"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/redislimit"
)

const (
	tokens     = "tokens" // the unit's name in -limits
	maxReply   = 500      // the most tokens in the API's answer for one row
	firstRetry = 250 * time.Millisecond
)

// Cost is the most that a row can use: about a token for four bytes, and the longest reply.
// A batch is charged the sum of its rows before it is sent.
func (r row) Cost() quota.Cost { return quota.Cost{tokens: len(r.text)/4 + maxReply} }

// openStore returns where the quota is counted: in a file, in Redis, or with nil, in memory.
func openStore(file string, client *redis.Client) (store sluice.Store, closeStore func(), err error) {
	switch {
	case file != "":
		s, err := filelimit.Open(file)
		return s, s.Close, err
	case client != nil:
		s, err := redislimit.New(client, redislimit.Config{})
		return s, s.Close, err
	}
	return nil, func() {}, nil
}

// backfill works until every row is done or has failed for good, or until ctx ends. It returns
// the rows that are neither.
func backfill(ctx context.Context, o options, store sluice.Store, unsent []row, api *client, out *progress) ([]row, error) {
	q, err := quota.New(quota.Config{Limits: o.limits, Margin: o.margin, Store: store, Key: "backfill"})
	if err != nil {
		return nil, err
	}
	defer q.Close()

	cfg := pool.Config{Workers: o.workers, Limiter: q, OnError: func(e *sluice.ItemError) error {
		out.failed(e.Item.(row), e.Err)
		return nil // go on with the other rows
	}}
	batch := pool.Batch{Size: o.batch, Linger: 10 * time.Millisecond} // or the first row would go alone
	// Without WithoutCancel, Ctrl-C would cut off the calls that are running.
	p, err := pool.NewBatched(context.WithoutCancel(ctx), cfg, batch, func(ctx context.Context, rows []row) error {
		return send(ctx, api, rows, out)
	})
	if err != nil {
		return nil, err
	}
	defer out.follow(p.Stats)()

	for len(unsent) > 0 && p.Submit(ctx, unsent[0]) == nil {
		unsent = unsent[1:]
	}
	// Drain reports whatever stopped Submit: Ctrl-C, or a store that keeps failing.
	err = p.Drain(ctx)
	if ctx.Err() != nil { // the client's timeout bounds the wait for the running calls
		err = errors.Join(context.Cause(ctx), p.Shutdown(context.WithoutCancel(ctx)))
	}
	return append(p.Close(), unsent...), err
}

// send makes one call. Its error tells the pool what to do with each row. A call that timed out
// may still have been carried out, so the API must be safe to call twice.
func send(ctx context.Context, api *client, rows []row, out *progress) error {
	resp, reply, err := api.post(ctx, rows)
	switch {
	case resp == nil, resp.StatusCode >= http.StatusInternalServerError:
		return sluice.Backoff(firstRetry, err) // delays these rows alone
	case resp.StatusCode == http.StatusTooManyRequests:
		wait, _ := httplimit.ParseRetryAfter(resp)
		return sluice.RetryAfter(wait, err) // pauses every row, in every process on the store
	case err != nil:
		return err // another try would fail too
	}
	if err := quota.Settle(ctx, quota.Cost{tokens: reply.Tokens}); err != nil { // gives back the rest of the estimate
		return err
	}
	errs := make(pool.Errors, len(rows))
	for i, result := range reply.Results {
		switch {
		case result.Error == "":
			out.done(rows[i])
		case result.Temporary:
			errs[i] = sluice.Backoff(firstRetry, errors.New(result.Error)) // it joins a later batch
		default:
			errs[i] = errors.New(result.Error)
		}
	}
	return errs
}
