package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os/signal"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/tokenchan"
)

// process works through the list, and saves what is left if it stops early.
func process(ctx context.Context, o options, files []string, stdin io.Reader, stdout, stderr io.Writer) error {
	bucket, err := tokenchan.New(tokenchan.Config{Rate: o.rate})
	if err != nil {
		return err
	}
	defer bucket.Close()

	items, err := list(files, stdin, stderr)
	if err != nil {
		return err
	}

	// Signals are caught only from here, so that Ctrl-C still ends a read of stdin.
	ctx, stop := signal.NotifyContext(ctx, stopSignals()...)
	defer stop()

	line := newProgress(stdout, stderr, len(items), o.rate)
	done, err := each(ctx, bucket, items, func(item string) error {
		line.makeWay()
		if _, err := fmt.Fprintln(stdout, item); err != nil { // your work goes here
			return err
		}
		line.advance()
		return nil
	})
	line.erase()
	fmt.Fprintf(stderr, "%d of %d items done.\n", done, len(items))
	if err != nil {
		save(o.todo, items[done:], stderr)
	}
	return err
}

// each does the work for one item a token, and returns how many are done.
func each(ctx context.Context, limit sluice.Limiter, items []string, work func(string) error) (int, error) {
	for i, item := range items {
		if err := limit.Wait(ctx); err != nil {
			return i, cmp.Or(context.Cause(ctx), err)
		}
		if err := work(item); err != nil {
			return i, fmt.Errorf("item %.60q: %w", item, err)
		}
	}
	return len(items), nil
}
