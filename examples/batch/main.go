// Batch works through a long list at a steady rate. If it is stopped or an item
// fails, it saves the items still to do, so that a rerun finishes the job.
//
// To make it yours, replace the work in run, which only prints the item.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/tokenchan"
)

const usage = `Usage: batch [flags] [FILE]

Prints the items of FILE, one a line, at a steady rate. With - as FILE it reads
standard input, and with no FILE it runs a built-in list. On Ctrl-C or a failure
it writes the items still to do to a new file: run that one to finish the job.

`

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "batch:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	var rate sluice.Rate
	flags := flag.NewFlagSet("batch", flag.ExitOnError)
	flags.TextVar(&rate, "rate", sluice.PerSecond(20), "the `rate` of items, such as 100/s or 5/min")
	todo := flags.String("todo", "todo.txt", "the `file` for the items still to do; if it exists, a number is added to the name")
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), usage)
		flags.PrintDefaults()
	}
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() > 1 {
		return errors.New("want one FILE at most, after the flags")
	}

	bucket, err := tokenchan.New(tokenchan.Config{Rate: rate})
	if err != nil {
		return err
	}
	defer bucket.Close()

	var items []string
	if flags.NArg() == 0 {
		fmt.Fprintln(stderr, "Running a built-in list. For your own, give a FILE, or - for standard input.")
		items = builtIn()
	} else if items, err = load(flags.Arg(0), stdin); err != nil {
		return err
	}

	// Signals are caught only from here, so that Ctrl-C still ends a read of stdin.
	ctx, stop := signal.NotifyContext(ctx, stopSignals()...)
	defer stop()

	line := newProgress(stdout, stderr, len(items), rate)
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
		save(*todo, items[done:], stderr)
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

// stopSignals returns the signals that would otherwise end the program before
// it had saved anything: a closed pipe and a closed terminal among them.
func stopSignals() []os.Signal {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE}
	if !signal.Ignored(syscall.SIGHUP) { // nohup keeps its meaning
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}
