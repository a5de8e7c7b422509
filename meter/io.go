package meter

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

const (
	// pieceTime is how much of the rate a stream waits for at a time: short enough to
	// look smooth and to share the Meter fairly, long enough that wake-ups cost little.
	pieceTime = 10 * time.Millisecond
	// maxWrite bounds a piece that a Writer pays for, and so what a failed write can waste.
	maxWrite = 32 << 10
)

// Reader returns a reader that takes a token from m for each byte that it reads
// from r. Any number of readers and writers may share m, and then take turns.
//
// A Read asks r for no more than m has now, or else for 10 ms' worth, and never
// for more than Burst: give a TokenBucket a Burst of some kilobytes. It returns
// once the bytes that came are paid for, so a short read costs only its length.
//
// Once ctx has ended, Read fails with its error. It does not interrupt r. Bytes
// that were read already are returned with that error, and m is left to pay them off.
func Reader(ctx context.Context, r io.Reader, m *Meter) io.Reader {
	return &reader{stream{ctx, m}, r}
}

// Writer returns a writer that takes a token from m for each byte that it writes
// to w. Any number of readers and writers may share m, and then take turns.
//
// A Write of any length is passed on in pieces, sized as for [Reader] and at most
// 32 KiB, each as soon as it is paid for. If w takes only part of a piece, the rest of
// that payment goes toward the next Write; it cannot go back to m.
//
// Once ctx has ended, Write fails with its error and the number of bytes written. It
// does not interrupt w.
func Writer(ctx context.Context, w io.Writer, m *Meter) io.Writer {
	return &writer{stream: stream{ctx, m}, w: w}
}

type stream struct {
	ctx   context.Context
	meter *Meter
}

// piece returns how many of n bytes to move next.
func (s stream) piece(n int) int {
	l, free := s.meter.room()
	// A bucket nearly always has a few tokens, which are not worth a call. What is
	// left in a window would be lost.
	if free > 0 && l.Algorithm != sluice.TokenBucket {
		return min(n, free)
	}
	worth := arith.Earned(l.Rate, pieceTime)
	return min(n, max(free, int(min(worth, int64(l.Quota()))), 1))
}

// pay waits for the next piece of n bytes, and returns its size.
func (s stream) pay(n int) (int, error) {
	for {
		size := s.piece(n)
		err := s.meter.WaitN(s.ctx, size)
		if !errors.Is(err, sluice.ErrTooLarge) {
			return size, err
		}
		// SetLimit has made the window smaller than that piece.
	}
}

type reader struct {
	stream
	r io.Reader
}

func (r *reader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, readErr := r.r.Read(p[:r.piece(len(p))])
	for owed := n; owed > 0; {
		paid, err := r.pay(owed)
		if err != nil {
			_, _ = r.meter.Reserve(owed) // it fails only on a Meter that was paused or shrunk meanwhile
			return n, err
		}
		owed -= paid
	}
	return n, readErr
}

type writer struct {
	stream
	w      io.Writer
	unused atomic.Int64 // bytes paid for that w did not take
}

func (w *writer) Write(p []byte) (written int, err error) {
	for {
		size, err := w.next(min(len(p)-written, maxWrite))
		if err != nil {
			return written, err
		}
		n, err := w.w.Write(p[written : written+size])
		if n < size {
			w.unused.Add(int64(size - n))
			err = cmp.Or(err, io.ErrShortWrite)
		}
		written += n
		if err != nil || written == len(p) {
			return written, err
		}
	}
}

// next returns how many of n bytes may be written, once they are paid for.
func (w *writer) next(n int) (int, error) {
	err := w.ctx.Err()
	if err != nil || n == 0 {
		return 0, err
	}
	for have := w.unused.Load(); have > 0; have = w.unused.Load() {
		size := min(int64(n), have)
		if w.unused.CompareAndSwap(have, have-size) {
			return int(size), nil
		}
	}
	if ok, _ := w.meter.takeFast(int64(n)); ok { // spares sizing the piece under the lock
		return n, nil
	}
	return w.pay(n)
}

// room returns the limit, and how many tokens a newcomer could take at once.
func (m *Meter) room() (l sluice.Limit, free int) {
	m.lock()
	defer m.unlock()
	return m.ledger.limit, m.free()
}
