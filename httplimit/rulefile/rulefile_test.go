package rulefile_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/rulefile"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func save(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func load(t *testing.T, text string) ([]httplimit.Rule, error) {
	t.Helper()
	return rulefile.Load(save(t, filepath.Join(t.TempDir(), "rules.yaml"), text))
}

func named(name string) string { return fmt.Sprintf("rules:\n- name: %s\n  rate: 1/s\n", name) }

func TestFilesThatCannotBeRead(t *testing.T) {
	_, err := rulefile.Load(filepath.Join(t.TempDir(), "none.yaml"))
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = rulefile.Load(t.TempDir())
	require.ErrorContains(t, err, "not a regular file")

	full := named("a") + strings.Repeat("\n", 1<<20-len(named("a")))
	_, err = load(t, full)
	require.NoError(t, err)
	_, err = load(t, full+"\n")
	require.ErrorIs(t, err, sluice.ErrInvalid)
	assert.ErrorContains(t, err, "over 1 MiB")
}

// watch starts Watch, and returns a function that waits and then says what it has
// done since the last call.
func watch(t *testing.T, path string) (after func(time.Duration) string) {
	var mu sync.Mutex
	var events []string
	note := func(event string) {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, event)
	}
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	go func() {
		assert.ErrorIs(t, rulefile.Watch(ctx, path, func(rules []httplimit.Rule) error {
			if rules[0].Name == "unwelcome" {
				return errors.New("not applied")
			}
			note(rules[0].Name)
			return nil
		}, func(err error) { note("error: " + err.Error()) }), context.Canceled)
	}()
	return func(d time.Duration) string {
		time.Sleep(d)
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		defer func() { events = nil }()
		return strings.Join(events, "\n")
	}
}

func TestWatchAppliesEachChangeOnce(t *testing.T) {
	path := save(t, filepath.Join(t.TempDir(), "rules.yaml"), named("a"))
	synctest.Test(t, func(t *testing.T) {
		after := watch(t, path)
		assert.Equal(t, "a", after(0))
		assert.Empty(t, after(time.Minute))

		save(t, path, named("b"))
		assert.Equal(t, "b", after(3*time.Second))
		for _, name := range []string{"c", "d"} {
			require.NoError(t, os.Rename(save(t, path+"~", named(name)), path))
			assert.Equal(t, name, after(3*time.Second))
		}

		save(t, path, named("half"))
		assert.Empty(t, after(time.Second))
		save(t, path, named("whole"))
		assert.Equal(t, "whole", after(3*time.Second))
	})
}

func TestWatchFollowsASwappedSymlink(t *testing.T) {
	dir := t.TempDir()
	data := filepath.Join(dir, "data")
	if os.Symlink(filepath.Dir(save(t, filepath.Join(t.TempDir(), "rules.yaml"), named("a"))), data) != nil {
		t.Skip("symlinks are not allowed here")
	}
	synctest.Test(t, func(t *testing.T) {
		after := watch(t, filepath.Join(data, "rules.yaml"))
		assert.Equal(t, "a", after(0))
		require.NoError(t, os.Remove(data))
		require.NoError(t, os.Symlink(filepath.Dir(save(t, filepath.Join(t.TempDir(), "rules.yaml"), named("b"))), data))
		assert.Equal(t, "b", after(3*time.Second))
	})
}

func TestWatchReportsEachFaultOnceAndGoesOn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	synctest.Test(t, func(t *testing.T) {
		after := watch(t, path)
		assert.Regexp(t, `^error: open .*$`, after(time.Minute))
		for text, want := range map[string]string{
			"":                          "it is empty",
			named("a") + "  brust: 1\n": `line 4: .*"brust"`,
			named("unwelcome"):          "not applied",
		} {
			save(t, path, text)
			assert.Regexp(t, `^error: .*rules.yaml: .*`+want+`.*$`, after(time.Minute))
			save(t, path, named("mended"))
			assert.Equal(t, "mended", after(3*time.Second))
		}
	})
}

func TestWatchNeedsApply(t *testing.T) {
	assert.ErrorIs(t, rulefile.Watch(context.Background(), "rules.yaml", nil, nil), sluice.ErrInvalid)
}
