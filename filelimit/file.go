package filelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/reserve"
)

const (
	// newMode keeps a new file to its owner, since it has the keys in clear.
	newMode fs.FileMode = 0o600
	// lockPatience is how long to wait for another process. One that was stopped with the lock
	// in hand, as by Ctrl-Z, must cause an error and not silence.
	lockPatience = 5 * time.Second
	// lockRetry is how often to try for the lock. A blocking call could not be ended by a context.
	lockRetry = time.Millisecond
)

// file is a file that one caller at a time reads and replaces. The lock is on another file,
// because a lock on this one would stay with the copy that was replaced.
type file struct {
	path      string
	inProcess chan struct{} // full while a caller of this Store has the lock, or is trying for it
	onMachine *flock.Flock  // the system frees it when a process dies
	lastHeld  time.Time     // when this Store last gave up the lock; guarded by inProcess
	closed    chan struct{}
	closing   sync.Once
}

func openFile(path string) (*file, error) {
	if path == "" {
		return nil, check.Invalid("path", "required")
	}
	f := &file{path: path, inProcess: make(chan struct{}, 1), closed: make(chan struct{})}
	mode, err := f.locate()
	if err != nil {
		return nil, f.unusable(err)
	}
	f.onMachine = flock.New(f.path+".lock", flock.SetPermissions(mode))
	return f, nil
}

// locate creates the file if need be, and finds its real path. Otherwise a write would replace a
// symbolic link, two names for the file would have two locks, and os.Chdir would lose it.
func (f *file) locate() (fs.FileMode, error) {
	mode, err := f.stat()
	if err != nil {
		return 0, err
	}
	if _, err := os.Stat(f.path); errors.Is(err, fs.ErrNotExist) {
		created, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, mode)
		if err != nil {
			return 0, err
		}
		_ = created.Close() // nothing was written
	}
	absolute, err := filepath.Abs(f.path)
	if err != nil {
		return 0, err
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	if err != nil {
		return 0, err
	}
	f.path = resolved
	return mode, nil
}

// stat refuses what cannot be our file, without reading it. It returns the file's permissions.
func (f *file) stat() (fs.FileMode, error) {
	info, err := os.Stat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return newMode, nil
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, badFile("it is a folder, a device or the like")
	case info.Size() > maxBytes+editorSlack:
		return 0, badFile("it has %d bytes, and filelimit writes at most %d", info.Size(), maxBytes)
	}
	return info.Mode().Perm(), nil
}

// lock waits until no other caller on this machine has the file.
func (f *file) lock(ctx context.Context) error {
	if err := cmp.Or(ctx.Err(), f.errIfClosed()); err != nil {
		return err
	}
	arrived := time.Now()
	select {
	case f.inProcess <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := f.lockOnMachine(ctx, arrived)
	if err != nil {
		<-f.inProcess
	}
	return err
}

// lockOnMachine waits for other processes. Its patience counts from when the caller arrived, or ten
// callers who queue behind a stopped process would wait ten times as long. But it does not count the
// time in which this Store's own callers had the file.
func (f *file) lockOnMachine(ctx context.Context, arrived time.Time) error {
	for {
		if err := cmp.Or(ctx.Err(), f.errIfClosed()); err != nil {
			return err
		}
		locked, err := f.onMachine.TryLock()
		if err != nil {
			return f.unusable(err)
		}
		if locked {
			return nil
		}
		if min(time.Since(arrived), time.Since(f.lastHeld)) >= lockPatience {
			return f.named(fmt.Errorf("another process has kept %s for %v", f.onMachine.Path(), lockPatience))
		}
		time.Sleep(lockRetry)
	}
}

func (f *file) unlock() {
	_ = f.onMachine.Unlock() // if it fails, the lock is still ours, and the next call tries again
	f.lastHeld = time.Now()
	<-f.inProcess
}

// read returns the file's text and permissions. A file that was deleted is empty.
func (f *file) read() ([]byte, fs.FileMode, error) {
	mode, err := f.stat()
	if err != nil {
		return nil, 0, err
	}
	text, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, mode, nil
	}
	return text, mode, err
}

// replace writes a new file and renames it, so that a crash or a full disk leaves the old one whole.
func (f *file) replace(text []byte, mode fs.FileMode) error {
	temporary := f.path + ".new"
	_ = os.Remove(temporary) // a process that was killed may have left one
	w, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_ = w.Chmod(mode) // undoes the umask; not every file system has modes
	_, err = w.Write(text)
	// Without Sync, a power cut could leave an empty file, which has its whole quota.
	err = cmp.Or(err, w.Sync(), w.Close())
	if err == nil {
		err = os.Rename(temporary, f.path)
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return err
}

func (f *file) close() {
	f.closing.Do(func() { close(f.closed) })
	f.inProcess <- struct{}{} // waits for the caller who has the file
	<-f.inProcess
}

func (f *file) errIfClosed() error {
	select {
	case <-f.closed:
		return sluice.ErrClosed
	default:
		return nil
	}
}

func (f *file) named(err error) error { return fmt.Errorf("filelimit: %s: %w", f.path, err) }

// unusable returns an error that somebody must put right, so those who wait on the Store fail at once.
func (f *file) unusable(err error) error { return &reserve.DeniedError{Err: f.named(err)} }
