package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

// A job puts rows through the API, within a quota.
type job struct {
	rows      []row
	quota     *quota.Quota
	limits    quota.Limits
	api       *client
	workers   int
	list, log io.Writer
}

// run works until every row is done or has failed for good, or until ctx ends. It
// returns the rows that are not done, in the order of the file.
func (j job) run(ctx context.Context) ([]row, error) {
	var failed []*sluice.ItemError
	cfg := pool.Config{
		Workers: j.workers,
		Limiter: j.quota, // charges each row's Cost, and hears of Settle and RetryAfter
		OnError: func(e *sluice.ItemError) error { // called one at a time
			failed = append(failed, e)
			return nil // go on with the other rows
		},
	}
	// Without WithoutCancel, Ctrl-C would cut off the calls that are running.
	p, err := pool.New(context.WithoutCancel(ctx), cfg, func(ctx context.Context, r row) error {
		if err := j.api.send(ctx, r); err != nil {
			return err
		}
		_, _ = io.WriteString(j.list, r.text+"\n") // the row is done, printed or not
		return nil
	})
	if err != nil {
		return nil, err
	}
	progress := newProgress(j, p.Stats)

	unsent := j.rows
	for len(unsent) > 0 && p.Submit(ctx, unsent[0]) == nil {
		unsent = unsent[1:]
	}
	// Drain reports whatever stopped Submit: Ctrl-C, or a Redis that stays down.
	if err = p.Drain(ctx); ctx.Err() != nil {
		// The client's timeout bounds this wait.
		err = errors.Join(context.Cause(ctx), p.Shutdown(context.WithoutCancel(ctx)))
	}
	left := append(p.Close(), unsent...)
	progress.stop()

	slices.SortFunc(failed, func(a, b *sluice.ItemError) int { return byLine(a.Item.(row), b.Item.(row)) })
	for _, e := range failed {
		r := e.Item.(row)
		fmt.Fprintf(j.log, "Line %d failed for good (%.40q): %v\n", r.line, r.text, e.Err)
		left = append(left, r)
	}
	progress.summarize()
	slices.SortFunc(left, byLine)
	return left, err
}

func byLine(a, b row) int { return cmp.Compare(a.line, b.line) }
