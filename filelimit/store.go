// Package filelimit keeps a few limits in a local file. The processes of one machine share
// them, and they outlive those processes, so a cron job knows what its earlier runs have used.
//
// A charge is written before it is admitted, so a process that is killed gains nothing by it.
// Each charge rewrites the whole file. For many keys or many machines, use package redislimit.
package filelimit

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

// Store is a [sluice.Store] in a file. It is safe for concurrent use, and any number of
// Stores may have the same file open. Close it when done.
//
// The file holds at most 1,000 counts and pauses, in at most 1 MiB. A call that would take it
// past either fails with [sluice.ErrFull]. A count is forgotten once all its tokens are back.
//
// Its clock is the machine's. If that steps back, each wait stays as long as it was, and a fixed
// window ends on its next edge after that.
type Store struct {
	hook
	counts *counts
}

type hook = reserve.Hook

// Open opens the file at path, or creates it in a folder that exists. An empty file is new. The Store
// also uses path+".lock", and while it writes, path+".new", so it must be able to write to the folder.
//
// A file that is damaged, is something else or comes from a later release is left as it is, and
// the error wraps [sluice.ErrInvalid]. An error of the file names its path.
func Open(path string) (*Store, error) {
	f, err := openFile(path)
	if err != nil {
		return nil, err
	}
	s := &Store{counts: &counts{file: f, now: wallClock}}
	s.hook = reserve.Inside{Store: s.counts, Owner: s}.Hook()
	// Read and write once, so that a bad file or folder is found before the work begins.
	if err := s.counts.update(context.Background(), func(*state) (changed bool) { return true }); err != nil {
		return nil, err
	}
	return s, nil
}

func wallClock() time.Duration { return max(time.Duration(time.Now().UnixNano()), 0) }

// Take charges the claim if its limit admits it, and decides as a meter.Store does.
//
// It waits for its turn at the file until ctx ends, and for another process at most five seconds.
// Other errors are [sluice.ErrInvalid], [sluice.ErrTooLarge], [sluice.ErrFull],
// [sluice.ErrClosed] and those of the file. After any error, nothing has been charged.
func (s *Store) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	return limit.Take(ctx, s.counts, c)
}

// TakeAll charges all the claims or none. Each Decision is as from [Store.Take], except
// that Allowed is the overall verdict.
func (s *Store) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	return limit.TakeAll(ctx, s.counts, cs)
}

// Peek returns what [Store.Take] would decide, but with Remaining and ResetAfter as
// they stand. It charges nothing.
func (s *Store) Peek(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	return limit.Peek(ctx, s.counts, c)
}

// Reset forgets the count that the claim would be charged to, which then has its
// whole quota. The claim's N does not matter, and the key's other counts stay.
func (s *Store) Reset(ctx context.Context, c sluice.Claim) error {
	return limit.Reset(ctx, s.counts, c)
}

// Close waits for a call that has the file, and fails the others with [sluice.ErrClosed].
// The counts stay in the file. It may be called repeatedly and concurrently.
func (s *Store) Close() { s.counts.file.close() }
