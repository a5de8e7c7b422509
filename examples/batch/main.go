// Batch works through a long list at a steady rate. If it is stopped or an item
// fails, it saves the items still to do, so that a rerun finishes the job.
//
// Read batch.go first. To make it yours, replace the work there, which only prints the item.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sluice/sluice"
)

const usage = `Usage: batch [flags] [FILE]

Prints the items of FILE, one a line, at a steady rate. With - as FILE it reads
standard input, and with no FILE it runs a built-in list. On Ctrl-C or a failure
it writes the items still to do to a new file: run that one to finish the job.

`

type options struct {
	rate sluice.Rate
	todo string
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "batch:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	var o options
	flags := flag.NewFlagSet("batch", flag.ExitOnError)
	flags.TextVar(&o.rate, "rate", sluice.PerSecond(20), "the `rate` of items, such as 100/s or 5/min")
	flags.StringVar(&o.todo, "todo", "todo.txt", "the `file` for the items still to do; if it exists, a number is added to the name")
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), usage)
		flags.PrintDefaults()
	}
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() > 1 {
		return errors.New("want one FILE at most, after the flags")
	}
	return process(ctx, o, flags.Args(), stdin, stdout, stderr)
}

// list returns the items of the one file that is named, or else the built-in ones.
func list(files []string, stdin io.Reader, stderr io.Writer) ([]string, error) {
	if len(files) > 0 {
		return load(files[0], stdin)
	}
	fmt.Fprintln(stderr, "Running a built-in list. For your own, give a FILE, or - for standard input.")
	return builtIn(), nil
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
