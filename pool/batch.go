package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/retry"
	"github.com/sluice/sluice/internal/workers"
)

// Batch says how [NewBatched] groups items.
type Batch struct {
	// Size is the most items in one call, up to 1<<24. It is required.
	Size int
	// Linger is how long the oldest item may wait for a fuller batch. 0: not at all.
	// Nothing lingers while the queue is full, or during Drain.
	Linger time.Duration
}

// Errors is a batch handler's error, with one entry for each item: nil, a Backoff, a
// RetryAfter or a final error. With no entries it is a success. With any other number than
// the batch has, every item fails with [sluice.ErrInvalid].
type Errors []error

// Error says how many entries are not nil, and gives the first of those.
func (e Errors) Error() string {
	failed := slices.DeleteFunc(slices.Clone(e), func(err error) bool { return err == nil })
	if len(failed) == 0 {
		return "no item failed"
	}
	return fmt.Sprintf("%d of %d items failed, the first with: %v", len(failed), len(e), failed[0])
}

// NewBatched returns a running Pool whose handler gets several items in one call.
//
// A batch is one start of the rate, and one call of a Quota, whose other units cost the sum of
// its items. It is filled when its token comes, and is never larger than the Quota can hold.
// All else is by item: Queue, Attempts, OnError, Do, Close and Stats. An unset Queue holds at
// least two batches.
//
// Any error but [Errors] is that of every item. An item that is tried again joins a later
// batch. A call counts as refused only if no item succeeded, but a RetryAfter that names a time
// always pauses. The handler's context is the pool's, also for items from Do, and its
// [sluice.Attempt] is the highest among the items.
func NewBatched[T any](ctx context.Context, cfg Config, b Batch, handle func(context.Context, []T) error) (*Pool[T], error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	base := workers.Config{Batch: &workers.Batch{Size: b.Size, Linger: b.Linger, Split: split}}
	items, err := start(ctx, cfg, max(workers.DefaultQueue, 2*b.Size), base, workers.Funcs[T]{HandleBatch: handle})
	if err != nil {
		return nil, err
	}
	return &Pool[T]{items}, nil
}

func (b Batch) check() error {
	return cmp.Or(check.Range("Batch.Size", b.Size, 1, check.MaxCapacity), check.NotNegative("Batch.Linger", b.Linger))
}

// split returns the error of each of n items, given their handler's.
func split(err error, n int) []error {
	each, byItem := entriesOf(err)
	switch {
	case !byItem: // err is that of every item
	case len(each) == n:
		return each
	case len(each) == 0:
		err = nil
	default:
		err = check.Invalid("Errors", fmt.Sprintf("it has %d entries, for %d items", len(each), n))
	}
	return slices.Repeat([]error{err}, n)
}

// entriesOf returns the Errors that err is, or only adds words to. errors.As would also find one
// inside a Backoff, or joined with another error, and those are about the whole call.
func entriesOf(err error) (Errors, bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		switch err := err.(type) { //nolint:errorlint // see above
		case Errors:
			return err, true
		case *retry.Error:
			return nil, false
		}
	}
	return nil, false
}
