package meter_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

func byteMeter(t *testing.T, a sluice.Algorithm, perSecond, burst int) *meter.Meter {
	t.Helper()
	if a != sluice.TokenBucket {
		burst = 0
	}
	m, err := meter.New(sluice.Limit{Algorithm: a, Rate: sluice.PerSecond(perSecond), Burst: burst})
	require.NoError(t, err)
	return m
}

// sink is a writer that notes when its bytes came.
type sink struct {
	start time.Time
	data  []byte
	at    []time.Duration // of each byte
}

func newSink() *sink { return &sink{start: time.Now()} }

func (s *sink) Write(p []byte) (int, error) {
	s.data = append(s.data, p...)
	for range p {
		s.at = append(s.at, time.Since(s.start))
	}
	return len(p), nil
}

// eachDirection runs test on a copy through a Reader, and on one through a Writer.
func eachDirection(t *testing.T, test func(t *testing.T, pacedCopy copier)) {
	t.Run("Reader", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(ctx context.Context, m *meter.Meter, dst io.Writer, src io.Reader) (int64, error) {
				return io.Copy(dst, meter.Reader(ctx, src, m))
			})
		})
	})
	t.Run("Writer", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(ctx context.Context, m *meter.Meter, dst io.Writer, src io.Reader) (int64, error) {
				return io.Copy(meter.Writer(ctx, dst, m), src)
			})
		})
	})
}

type copier = func(context.Context, *meter.Meter, io.Writer, io.Reader) (int64, error)

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}

func TestStreamIsSmoothWithABufferLargerThanBurst(t *testing.T) {
	eachDirection(t, func(t *testing.T, pacedCopy copier) {
		for _, burst := range []int{1, 64, 5000} {
			data, dst := randomBytes(25_000), newSink()
			_, err := pacedCopy(context.Background(), byteMeter(t, sluice.TokenBucket, 10_000, burst), dst, bytes.NewReader(data))
			require.NoError(t, err)
			require.Equal(t, data, dst.data)
			for i, at := range dst.at {
				due := time.Duration(max(i+1-burst, 0)) * time.Second / 10_000
				if at < due || at > due+10*time.Millisecond {
					require.Failf(t, "a byte is early, or over 10 ms late", "Burst %d: byte %d at %v, due at %v", burst, i, at, due)
				}
			}
		}
	})
}

func TestStreamKeepsToAWindowAndUsesAllOfIt(t *testing.T) {
	eachDirection(t, func(t *testing.T, pacedCopy copier) {
		for a := sluice.FixedWindow; a <= sluice.SlidingLog; a++ {
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
			const n = 1005
			data, dst := randomBytes(10*n), newSink()
			_, err := pacedCopy(context.Background(), byteMeter(t, a, n, 0), dst, bytes.NewReader(data))
			require.NoError(t, err)
			require.Equal(t, data, dst.data)
			for i := n; i < len(data); i++ {
				gap := dst.at[i] - dst.at[i-n]
				require.True(t, time.Second <= gap && gap <= 1100*time.Millisecond, "%v: byte %d came %v after its place was taken", a, i, gap)
			}
		}
	})
}

func TestStreamUsesTheLastBytesOfAWindow(t *testing.T) {
	eachDirection(t, func(t *testing.T, pacedCopy copier) {
		m, dst := byteMeter(t, sluice.FixedWindow, 1000, 0), newSink()
		require.True(t, m.AllowN(998))
		_, err := pacedCopy(context.Background(), m, dst, strings.NewReader("abc"))
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{0, 0, time.Second}, dst.at)
	})
}

func TestShortReadsCostOnlyTheirLength(t *testing.T) {
	eachDirection(t, func(t *testing.T, pacedCopy copier) {
		m, start := byteMeter(t, sluice.TokenBucket, 1, 10), time.Now()
		_, err := pacedCopy(context.Background(), m, io.Discard, iotest.OneByteReader(strings.NewReader("0123456789")))
		require.NoError(t, err)
		assert.Zero(t, time.Since(start), "the end of the input is free")
		assert.Equal(t, uint64(10), m.Stats().Admitted)
	})
}

func TestStreamsShareAMeterEvenly(t *testing.T) {
	eachDirection(t, func(t *testing.T, pacedCopy copier) {
		m, start := byteMeter(t, sluice.TokenBucket, 10_000, 200), time.Now()
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				_, err := pacedCopy(context.Background(), m, io.Discard, bytes.NewReader(make([]byte, 25_000)))
				if assert.NoError(t, err) {
					assert.InDelta(t, 9.9, time.Since(start).Seconds(), 0.1)
				}
			})
		}
		wg.Wait()
	})
}

func TestCancelledStreamLosesNothingAndPaysForWhatMoved(t *testing.T) {
	eachDirection(t, func(t *testing.T, pacedCopy copier) {
		ctx, cancel := context.WithTimeout(context.Background(), 1005*time.Millisecond)
		defer cancel()
		m, src, dst := byteMeter(t, sluice.TokenBucket, 1000, 100), bytes.NewReader(randomBytes(5000)), newSink()
		n, err := pacedCopy(ctx, m, dst, src)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 1005*time.Millisecond, time.Since(dst.start))
		assert.InDelta(t, 1105, n, 5)
		assert.Equal(t, uint64(n), m.Stats().Admitted)

		again, err := pacedCopy(ctx, m, dst, src)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, again)

		_, err = io.Copy(dst, src)
		require.NoError(t, err)
		assert.Equal(t, randomBytes(5000), dst.data)
	})
}

func TestStreamFollowsANewLimit(t *testing.T) {
	for _, a := range []sluice.Algorithm{sluice.TokenBucket, sluice.FixedWindow} {
		t.Run(fmt.Sprint(a), func(t *testing.T) {
			eachDirection(t, func(t *testing.T, pacedCopy copier) {
				m, dst := byteMeter(t, a, 10_000, 10_000), newSink()
				setRate := func(n int) {
					assert.NoError(t, m.SetLimit(sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerSecond(n)}))
				}
				time.AfterFunc(time.Millisecond, func() { setRate(0) })
				time.AfterFunc(time.Hour, func() { setRate(50) }) // less than the piece that is waiting
				n, err := pacedCopy(context.Background(), m, dst, bytes.NewReader(make([]byte, 10_200)))
				require.NoError(t, err)
				assert.Equal(t, int64(10_200), n)
				assert.InDelta(t, 3603.5, time.Since(dst.start).Seconds(), 0.5)
			})
		})
	}
}

func TestReaderKeepsTheContractOfAReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := randomBytes(3000)
		r := meter.Reader(context.Background(), iotest.DataErrReader(bytes.NewReader(data)), byteMeter(t, sluice.TokenBucket, 1000, 7))
		got, err := io.ReadAll(r)
		require.NoError(t, err)
		assert.Equal(t, data, got)
		assert.NoError(t, iotest.TestReader(meter.Reader(context.Background(), bytes.NewReader(data), byteMeter(t, sluice.SlidingLog, 100, 0)), data))
	})
}

// fullDisk takes so many bytes, and then fails with err.
type fullDisk struct {
	room int
	err  error
}

func (d *fullDisk) Write(p []byte) (int, error) {
	n := min(len(p), d.room)
	if d.room -= n; n < len(p) {
		return n, d.err
	}
	return n, nil
}

func TestWriterReportsAShortWrite(t *testing.T) {
	for given, want := range map[error]error{io.ErrClosedPipe: io.ErrClosedPipe, nil: io.ErrShortWrite} {
		synctest.Test(t, func(t *testing.T) {
			w := meter.Writer(context.Background(), &fullDisk{255, given}, byteMeter(t, sluice.TokenBucket, 1000, 100))
			n, err := w.Write(make([]byte, 1000))
			assert.Equal(t, 255, n)
			assert.ErrorIs(t, err, want)
		})
	}
}

func TestFailedWriteWastesLittleAndIsNotPaidForTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, disk, data := byteMeter(t, sluice.FixedWindow, 1e9, 0), &fullDisk{10, io.ErrClosedPipe}, make([]byte, 1e6)
		w := meter.Writer(context.Background(), disk, m)
		for range 100 {
			n, err := w.Write(data)
			require.ErrorIs(t, err, io.ErrClosedPipe)
			data = data[n:]
		}
		assert.Equal(t, uint64(32<<10), m.Stats().Admitted)

		disk.room = len(data)
		_, err := w.Write(data)
		require.NoError(t, err)
		assert.Equal(t, uint64(1e6), m.Stats().Admitted)
	})
}
