package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// batch runs the program. Before each item it calls before, whose error fails
// the item, and which may interrupt the run.
func batch(args, stdin string, before func(item string, interrupt func()) error) (stdout, stderr string, err error) {
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	var messages strings.Builder
	err = run(ctx, strings.Fields(args), strings.NewReader(stdin), writerFunc(func(p []byte) (int, error) {
		if err := before(strings.TrimSpace(string(p)), interrupt); err != nil {
			return 0, err
		}
		stdout += string(p)
		return len(p), nil
	}), &messages)
	return stdout, messages.String(), err
}

var errRejected = errors.New("rejected")

func failAt(at string) func(string, func()) error {
	return func(item string, _ func()) error {
		if item == at {
			return errRejected
		}
		return nil
	}
}

func interruptAt(at string) func(string, func()) error {
	return func(item string, interrupt func()) error {
		if item == at {
			interrupt()
		}
		return nil
	}
}

func folder(t *testing.T) map[string]string {
	entries, err := os.ReadDir(".")
	require.NoError(t, err)
	files := map[string]string{}
	for _, e := range entries {
		data, err := os.ReadFile(e.Name())
		require.NoError(t, err)
		files[e.Name()] = string(data)
	}
	return files
}

func TestRerunsDoEachItemOnceAndReplaceNoFile(t *testing.T) {
	t.Chdir(t.TempDir())
	const list = "a\nb\nb\nc\nd\ne\n"

	first, stderr, err := batch("-rate 1000/s -", list, interruptAt("a"))
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, "1 of 6 items done.\nThe 5 still to do are in todo.txt: run that file to finish.\n", stderr)

	second, stderr, err := batch("-rate 1000/s todo.txt", "", failAt("d"))
	require.ErrorIs(t, err, errRejected)
	assert.Contains(t, stderr, "todo-2.txt")

	third, _, err := batch("-rate 1000/s todo-2.txt", "", interruptAt("e"))
	require.NoError(t, err, "an interrupt during the last item leaves nothing to do")

	assert.Equal(t, list, first+second+third)
	assert.Equal(t, map[string]string{"todo.txt": "b\nb\nc\nd\ne\n", "todo-2.txt": "d\ne\n"}, folder(t))
}

func TestItemsThatCannotBeSavedArePrinted(t *testing.T) {
	t.Chdir(t.TempDir())
	_, stderr, err := batch("-todo missing/todo.txt -", "a\nb\nc", failAt("b"))
	require.ErrorIs(t, err, errRejected)
	assert.Regexp(t, "here they are:\nb\nc\n$", stderr)
}

func TestBuiltInList(t *testing.T) {
	t.Chdir(t.TempDir())
	stdout, _, err := batch("-rate 10000/s", "", failAt(""))
	require.NoError(t, err)
	assert.Equal(t, builtIn(), strings.Fields(stdout))
	assert.Empty(t, folder(t))
}

func TestItemsKeepToTheRate(t *testing.T) {
	start := time.Now()
	_, _, err := batch("-rate 20/s -", "a\nb\nc", failAt(""))
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Since(start), 100*time.Millisecond)
}

func TestBadInputRunsNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, tc := range []struct{ args, stdin, want string }{
		{"-rate 0/s -", "a", "Rate"},
		{"missing.txt", "", "missing.txt"},
		{"- -rate 5/s", "a", "after the flags"},
		{"-", "a\r\n\r\ncaf\xe9", "line 3 is not UTF-8"},
		{"-", "a\x00\n\x00", "line 1 is not UTF-8"},
	} {
		stdout, _, err := batch(tc.args, tc.stdin, failAt(""))
		require.ErrorContains(t, err, tc.want)
		assert.Empty(t, stdout)
	}
	assert.Empty(t, folder(t))
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	long := strings.Repeat("é", 100_000)
	for _, text := range []string{"a b\n#c\n", "a b\r\n#c\r\n", "a b\r#c\r", "\ufeffa b\n\ufeff#c\n", "\n a b\t\n\u00a0\n#c \n"} {
		items, err := readList(strings.NewReader(text + long))
		require.NoError(t, err)
		assert.Equal(t, []string{"a b", "#c", long}, items, "%q", text)
	}
}

func TestETAFollowsTheSlowerOfRateAndWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		line := newProgress(io.Discard, io.Discard, 100, sluice.PerSecond(1))
		line.w = &screen
		line.advance()
		time.Sleep(6 * time.Second)
		line.advance()
		assert.Equal(t, "\r1/100 (1%), ETA 1m39s\x1b[K\r2/100 (2%), ETA 4m54s\x1b[K", screen.String())
	})
}
