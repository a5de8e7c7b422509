package filelimit_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/filelimit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/quota"
)

// sample was written on synctest's clock, at its start. It must never change.
const sample = "testdata/format1.limits"

func fileWith(t testing.TB, text string) string {
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// sealed returns a file with the given document, and the right checksum.
func sealed(document string) string {
	return fmt.Sprintf("sluice filelimit 1 crc32:%08x\n%s\n", crc32.ChecksumIEEE([]byte(document)), document)
}

func sampleClaims() []sluice.Claim {
	return []sluice.Claim{
		{Key: "bucket", Limit: sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerMinute(7), Burst: 10}},
		{Key: "fixed", Limit: sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerHour(10)}},
		{Key: "day", Limit: sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.Rate{N: 10, Per: 24 * time.Hour}, Zone: "America/Los_Angeles"}},
		{Key: "month", Limit: sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerMonth(10)}},
		{Key: "sliding", Limit: sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(10)}},
		{Key: "a log \xff\"é\"", Limit: sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerMinute(10)}},
	}
}

// In the sample, each of sampleClaims was taken at 0, 2 and 4 s. Then a Quota's call of 300 tokens
// succeeded, and its next was told to wait for ten minutes.
func TestFormat1IsReadAsAnEditorMayHaveSavedIt(t *testing.T) {
	clean := strings.ReplaceAll(contents(t, sample), "\r", "") // whatever git has done to it
	for name, text := range map[string]string{
		"clean":             clean,
		"CRLF and a BOM":    "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"no final line end": strings.TrimSpace(clean),
		"indented":          "\n" + strings.NewReplacer(",", ",\n\t", "\n", " \n\n", "limit 1", "limit  1").Replace(clean),
	} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(4 * time.Second)
			s := open(t, fileWith(t, text))
			resets := []time.Duration{21_714_285_715, time.Hour - 4*time.Second, 8*time.Hour - 4*time.Second, 31*24*time.Hour - 4*time.Second, time.Minute, time.Minute}
			for i, c := range sampleClaims() {
				d, err := s.Peek(context.Background(), c)
				require.NoError(t, err, name)
				assert.Equal(t, sluice.Decision{Allowed: true, Remaining: 7, ResetAfter: resets[i]}, d, "%s: %s", name, c.Key)
			}
			q, err := quota.New(quota.Config{Limits: quota.MustParse("1000 tokens/day burst 1000"), Store: s, Key: "api"})
			require.NoError(t, err)
			defer q.Close()
			d, err := q.Peek(context.Background(), quota.Cost{"tokens": 100})
			require.NoError(t, err)
			assert.Equal(t, 10*time.Minute, d.RetryAfter, name)
			time.Sleep(d.RetryAfter)
			d, err = q.Peek(context.Background(), quota.Cost{"tokens": 100})
			require.NoError(t, err)
			assert.Equal(t, 7, d.Remaining, name)
		})
	}
}

func TestAnEmptyFileIsNew(t *testing.T) {
	for _, text := range []string{"", "\n", "\ufeff\r\n"} {
		assert.Equal(t, 4, take(t, open(t, fileWith(t, text)), claim("k", 5)).Remaining)
	}
}

func TestABadFileIsAnErrorAndIsLeftAlone(t *testing.T) {
	good := contents(t, sample)
	counts := func(list string) string { return sealed(`{"written":1,"counts":[` + list + `]}`) }
	const window = `{"key":"k","algorithm":"sliding-log","per":5`
	for _, c := range []struct{ text, cause string }{
		{"name,email\n", "something else"},
		{`{"written":1}`, "something else"},
		{strings.Repeat("\x00", 500), "something else"},
		{"\xff\xfes\x00l\x00", "UTF-16"},
		{strings.Repeat(" ", 2<<20), "2097152 bytes"},
		{"sluice filelimit 2\n\x00", "format 2, from a later release"},
		{"sluice filelimit one", `"one" is no format`},
		{good[:33], "damaged"},
		{good[:len(good)/2], "damaged"},
		{good + good, "damaged"},
		{strings.Replace(good, `"used":3`, `"used":2`, 1), "damaged: its first line says"},
		{sealed(strings.Repeat("[", 100_000)), "damaged"},
		{sealed(`{"written":-1}`), "before 1970"},
		{counts(`{"key":"k"}`), `"k" is impossible`},
		{counts(`{"key":"k","algorithm":"token-bucket","bucket":{"used":1}}`), "impossible"},
		{counts(window + `,"marks":[[9,-1]]}`), "impossible"},
		{counts(window + `,"marks":[[9,1],[8,1]]}`), "impossible"},
		{counts(window + `},` + window + `}`), "twice"},
	} {
		path := newPath(t)
		s := open(t, path)
		require.NoError(t, os.WriteFile(path, []byte(c.text), 0o600))
		_, openErr := filelimit.Open(path)
		_, takeErr := s.Take(context.Background(), claim("k", 5))
		for _, err := range []error{openErr, takeErr, s.Reset(context.Background(), claim("k", 5))} {
			require.ErrorIs(t, err, sluice.ErrInvalid, "%.60q", c.text)
			require.ErrorAs(t, err, new(*reserve.DeniedError))
			require.ErrorContains(t, err, c.cause)
			require.ErrorContains(t, err, "limits: ")
		}
		assert.Equal(t, c.text, contents(t, path))
	}
}

func TestAPathThatCannotBeTheFileIsAnError(t *testing.T) {
	folder := t.TempDir()
	for path, want := range map[string]error{
		"":                                      sluice.ErrInvalid,
		folder:                                  sluice.ErrInvalid,
		filepath.Join(folder, "none", "limits"): fs.ErrNotExist,
	} {
		_, err := filelimit.Open(path)
		require.ErrorIs(t, err, want)
		require.ErrorContains(t, err, path)
	}
	assert.NoFileExists(t, folder+".lock")
}

func TestAFolderThatCannotBeWrittenIsAnError(t *testing.T) {
	if os.Geteuid() <= 0 {
		t.Skip("permissions stop neither root nor Windows")
	}
	path := newPath(t)
	s := open(t, path)
	before := contents(t, path)
	require.NoError(t, os.Chmod(filepath.Dir(path), 0o500))
	defer func() { assert.NoError(t, os.Chmod(filepath.Dir(path), 0o700)) }()
	_, openErr := filelimit.Open(path)
	_, takeErr := s.Take(context.Background(), claim("k", 5))
	for _, err := range []error{openErr, takeErr} {
		require.ErrorIs(t, err, fs.ErrPermission)
		require.ErrorAs(t, err, new(*reserve.DeniedError))
		require.ErrorContains(t, err, "limits: ")
	}
	assert.Equal(t, before, contents(t, path))
}

func TestANewFileIsPrivateAndAnOldOneKeepsItsPermissions(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it has no such permissions")
	}
	path := newPath(t)
	s := open(t, path)
	for _, want := range []fs.FileMode{0o600, 0o660} {
		take(t, s, claim("k", 5))
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode())
		require.NoError(t, os.Chmod(path, 0o660))
	}
}
