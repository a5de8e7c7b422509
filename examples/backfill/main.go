// Backfill sends every row of a file, in batches, through an API that limits calls and tokens.
// It uses nearly all of the quota without being refused, retries the rows that fail, and saves
// those that are left when it stops, so that a rerun finishes the job.
//
// Read backfill.go first: it has all of the pacing, and progress.go only prints its figures. To
// make it yours, change client.go to call your API, and delete api.go, which stands in for it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/quota"
)

const usage = `Usage: backfill [flags] [FILE]

Sends the lines of FILE, or of a built-in list, in batches to an embedded API that
enforces -limits, fails a row now and then, and rejects one that holds INVALID.

Every line that is not blank is a row, sent as it was written: take a CSV file's
header out first. FILE is UTF-8, or UTF-16 with a byte-order mark, of up to 256 MiB.
A row is tried five times.

On Ctrl-C, SIGTERM or a hang-up, the running calls finish. The rows that are not done,
failed ones included, go to a new todo-NUMBER.txt, and the exit status is 1. Run that
file to finish the job; with the same -quota-file, it knows what this run has used.
SIGKILL or a crash saves no rows.

`

type options struct {
	file      string // empty: the built-in rows
	limits    quota.Limits
	margin    time.Duration
	quotaFile string
	redis     string
	workers   int
	batch     int
	todo      string
	list      bool
}

func main() {
	var o options
	flag.TextVar(&o.limits, "limits", quota.MustParse("10/s, 90k tokens/min"), "the API's `limits`, on calls and tokens")
	flag.DurationVar(&o.margin, "margin", 0, "how much later one call may arrive than another; set it for a limit with a tiny burst (default: from the limits)")
	flag.StringVar(&o.quotaFile, "quota-file", "", "count the quota in this `file`, so that a rerun, or another run on this machine, is not refused")
	flag.StringVar(&o.redis, "redis", "", "share the quota with other machines through the Redis at this `URL`, such as redis://localhost:6379")
	flag.IntVar(&o.workers, "workers", 32, "the most calls at once")
	flag.IntVar(&o.batch, "batch", 10, "the most rows in one call")
	flag.StringVar(&o.todo, "todo", ".", "the `folder` for the file of rows that are left")
	flag.BoolVar(&o.list, "list", false, "print each row when it is done")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	o.file = flag.Arg(0)

	// Left alone, any of these would end the program before it had saved anything.
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	err := errors.New("want one FILE at most, after the flags")
	if flag.NArg() <= 1 {
		err = run(func() (context.Context, context.CancelFunc) {
			return signal.NotifyContext(context.Background(), signals...)
		}, o, os.Stdout, os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "backfill:", err)
		os.Exit(1)
	}
}

// run does the whole job. It calls catchSignals once the rows are read, so that
// Ctrl-C still ends a read that blocks.
func run(catchSignals func() (context.Context, context.CancelFunc), o options, stdout, stderr io.Writer) error {
	rows, err := load(o.file)
	if err != nil {
		return err
	}
	if info, err := os.Stat(o.todo); err != nil || !info.IsDir() {
		return fmt.Errorf("-todo: %q is not a folder", o.todo)
	}
	for unit := range o.limits {
		if unit != quota.Calls && unit != tokens {
			return fmt.Errorf("-limits: this API counts calls and tokens, not %q", unit)
		}
	}
	if o.quotaFile != "" && o.redis != "" {
		return errors.New("give -quota-file or -redis, not both")
	}
	ctx, stop := catchSignals()
	defer stop()

	var shared *redis.Client
	if o.redis != "" {
		shared, err = connect(ctx, o.redis)
		if err != nil {
			return fmt.Errorf("-redis: %w", err)
		}
		defer shared.Close()
	}
	store, closeStore, err := openStore(o.quotaFile, shared)
	if err != nil {
		return err
	}
	defer closeStore()
	url, stopAPI, err := startAPI(o.limits, store)
	if err != nil {
		return err
	}
	defer stopAPI()
	api := newClient(url, o.workers)
	defer api.http.CloseIdleConnections()

	out := &progress{total: len(rows), limits: o.limits, api: api, list: io.Discard, log: stderr}
	if o.list {
		out.list = stdout
	}
	left, err := backfill(ctx, o, store, rows, api, out)
	left = slices.SortedFunc(slices.Values(append(left, out.failedRows()...)), byLine)
	// The built-in list has bad rows on purpose, and they need no rerun.
	if len(left) > 0 && (err != nil || o.file != "") {
		err = errors.Join(err, save(o.todo, left, stderr))
	}
	return err
}

func connect(ctx context.Context, url string) (*redis.Client, error) {
	settings, err := redis.ParseURL(url)
	if err != nil {
		return nil, errors.New("want a URL such as redis://localhost:6379") // err may hold the password
	}
	client := redis.NewClient(settings)
	// A Quota would wait a minute for Redis. A mistyped URL should fail now.
	if err := client.Ping(ctx).Err(); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}
