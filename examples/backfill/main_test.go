package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
)

// output is a writer that many goroutines may use.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string { return o.text.String() }

// direct calls a handler with no network, so that a test can run in a bubble.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), r.Context().Err()
}

// A job is the arguments of backfill.
type job struct {
	*progress
	rows []row
}

// newJob returns a job of n rows that is told one set of limits, and whose API
// enforces another.
func newJob(t *testing.T, n int, told, enforced string) job {
	t.Helper()
	counts, err := meter.NewStore(meter.StoreConfig{})
	require.NoError(t, err)
	t.Cleanup(counts.Close)
	j := job{progress: &progress{total: n, limits: quota.MustParse(told), list: new(output), log: new(output)}}
	j.api = &client{http: &http.Client{Transport: direct{fakeAPI{quota.MustParse(enforced), counts}}}, url: "http://api"}
	for i := range n {
		j.rows = append(j.rows, row{i + 1, fmt.Sprint("row-", i+1)})
	}
	return j
}

// run returns the rows that are not done, with the failed ones first.
func (j job) run(ctx context.Context) ([]row, error) {
	left, err := backfill(ctx, options{limits: j.limits, workers: 32, batch: 10}, nil, j.rows, j.api, j.progress)
	return append(j.failedRows(), left...), err
}

func printed(w io.Writer) []string { return strings.Fields(fmt.Sprint(w)) }

func TestALongJobUsesItsTokensAndIsNeverRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limits = "20/s, 30k tokens/min"
		j := newJob(t, 3000, limits, limits)
		j.rows[6].text, j.rows[8].text = "INVALID", strings.Repeat("x", 200_000)
		left, err := j.run(context.Background())
		require.NoError(t, err)

		log := fmt.Sprint(j.log)
		assert.Regexp(t, `Line 7 failed for good \("INVALID"\): the row is invalid\nLine 9 failed .*exceeds the limit`, log)
		assert.Regexp(t, `\d+ of 3000 rows, 2 failed, \d+ retries, ETA \d+m`, log)
		assert.Regexp(t, `with [1-9]\d+ retries; .*\nQuota used: [789]\d% \(tokens at 30000/min\). 429s: 0.\n$`, log)
		assert.ElementsMatch(t, texts(j.rows), append(printed(j.list), texts(left)...))
		assert.Less(t, j.api.calls.Load(), int64(400), "the rows go in batches")
	})
}

func TestRefusalsAreCountedAndLoseNoRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, 600, "10/s", "8/s")
		left, err := j.run(context.Background())
		require.NoError(t, err)
		assert.Regexp(t, `429s: [1-9]`, j.log)
		assert.ElementsMatch(t, texts(j.rows), append(printed(j.list), texts(left)...))
	})
}

func TestAnInterruptFinishesTheRunningCallsAndReturnsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, 2000, "10/s burst 10", "10/s burst 10")                        // more than the pool's queue holds
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond) // a call takes 50 ms or more
		defer cancel()
		left, err := j.run(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.EqualValues(t, 9, j.api.calls.Load(), "the Burst, less its Margin")
		assert.NotEmpty(t, printed(j.list))
		assert.ElementsMatch(t, texts(j.rows), append(printed(j.list), texts(left)...))
		assert.Equal(t, j.rows[90:], left[len(left)-1910:])
	})
}

func write(t *testing.T, text string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "rows.txt")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}

func noSignals() (context.Context, context.CancelFunc) {
	return context.WithCancel(context.Background())
}

func TestWhatIsLeftIsSavedForARerun(t *testing.T) {
	try := func(t *testing.T, redisURL string) {
		o := options{
			file: write(t, "a\nINVALID b\nc\n"), limits: quota.MustParse("100/s, 90k tokens/min"),
			redis: redisURL, workers: 4, batch: 2, todo: t.TempDir(), list: true,
		}
		var stdout output
		err := run(noSignals, o, &stdout, io.Discard)
		assert.ElementsMatch(t, []string{"a", "c"}, printed(&stdout))
		saved, _ := filepath.Glob(filepath.Join(o.todo, "*"))
		require.Len(t, saved, 1)
		require.ErrorContains(t, err, saved[0])
		rows, err := load(saved[0])
		require.NoError(t, err)
		assert.Equal(t, []row{{1, "INVALID b"}}, rows)
	}
	t.Run("in memory", func(t *testing.T) { try(t, "") })
	t.Run("on Redis", func(t *testing.T) {
		server := redistest.Start(t)
		try(t, "unix://"+server.Socket)
		assert.NotEmpty(t, server.Admin.Keys(context.Background(), "*{backfill}*").Val())
	})
}

// Each run has an API of its own, which counts in the same file, and so remembers the run before.
func TestARerunWithTheQuotaFileIsNotRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limits = "20/s, 30k tokens/min"
		file := filepath.Join(t.TempDir(), "quota")
		refusals := func(useFile bool) int64 {
			store, closeStore, err := openStore(file, nil)
			require.NoError(t, err)
			defer closeStore()
			j := newJob(t, 150, limits, limits)
			j.api.http.Transport = direct{fakeAPI{j.limits, store}}
			if !useFile {
				store = nil
			}
			left, err := backfill(context.Background(), options{limits: j.limits, workers: 4, batch: 10}, store, j.rows, j.api, j.progress)
			require.NoError(t, err)
			require.Empty(t, left)
			return j.api.refused.Load()
		}
		assert.Zero(t, refusals(true))
		assert.Zero(t, refusals(true))
		assert.Positive(t, refusals(false)+refusals(false), "runs that forget the quota")
	})
}

func TestRowsThatCannotBeSavedArePrinted(t *testing.T) {
	var log output
	err := save(filepath.Join(t.TempDir(), "gone"), []row{{1, "a"}, {2, "b"}}, &log)
	require.ErrorContains(t, err, "printed above")
	assert.Equal(t, "a\nb\n", log.String())
}

func TestAFileGivesTheSameRowsHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{"é\n\n\tb\n", "\ufeffé\r\n \r\n\tb", "é\r\r\tb\r", "\xff\xfe\xe9\x00\n\x00\n\x00\t\x00b\x00"} {
		rows, err := load(write(t, text))
		require.NoError(t, err)
		assert.Equal(t, []row{{1, "é"}, {3, "\tb"}}, rows, "%q", text)
	}
}

func TestBadInputIsNamedBeforeAnyWork(t *testing.T) {
	for cause, change := range map[string]func(*options){
		"line 2 is not UTF-8": func(o *options) { o.file = write(t, "a\ncaf\xe9\n") },
		"has no rows":         func(o *options) { o.file = write(t, "\n") },
		"one row a line":      func(o *options) { o.file = write(t, "[\n  1\n]\n") },
		"missing.txt":         func(o *options) { o.file = "missing.txt" },
		`not "pages"`:         func(o *options) { o.limits = quota.MustParse("5 pages/s") },
		"is not a folder":     func(o *options) { o.todo = "missing" },
		"-redis: want a URL":  func(o *options) { o.redis = "localhost" },
		"not both":            func(o *options) { o.redis, o.quotaFile = "redis://localhost", "quota" },
		"rows.txt":            func(o *options) { o.quotaFile = write(t, "a\n") },
		"Batch.Size":          func(o *options) { o.batch = 0 },
		"Workers":             func(o *options) { o.workers = 0 },
	} {
		o := options{limits: quota.MustParse("10/s"), workers: 1, batch: 1, todo: t.TempDir()}
		change(&o)
		assert.ErrorContains(t, run(noSignals, o, io.Discard, io.Discard), cause)
	}
}
