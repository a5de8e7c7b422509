package tokenchan_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/tokenchan"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var bg = context.Background()

// bucket is a Bucket that knows its age.
type bucket struct {
	*tokenchan.Bucket
	born time.Time
}

func full(r sluice.Rate, burst int) tokenchan.Config { return tokenchan.Config{Rate: r, Burst: burst} }

func empty(r sluice.Rate, burst int) tokenchan.Config {
	return tokenchan.Config{Rate: r, Burst: burst, StartEmpty: true}
}

func open(t *testing.T, cfg tokenchan.Config) bucket {
	t.Helper()
	born := time.Now()
	b, err := tokenchan.New(cfg)
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return bucket{b, born}
}

// exactly runs f on a new bucket and an exact clock. It does so twice, since a
// bucket stores its tokens differently once C has been called.
func exactly(t *testing.T, cfg tokenchan.Config, f func(*testing.T, bucket)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { f(t, open(t, cfg)) })
	synctest.Test(t, func(t *testing.T) {
		t.Log("after a call of C")
		b := open(t, cfg)
		b.C()
		f(t, b)
	})
}

func (b bucket) age() time.Duration { return time.Since(b.born) }

// until sleeps to the given age, and lets all that is due then happen.
func (b bucket) until(age time.Duration) {
	time.Sleep(age - b.age())
	synctest.Wait()
}

// takeAll returns how many times Allow succeeds.
func (b bucket) takeAll() (n int) {
	for b.Allow() {
		n++
	}
	return n
}

// outcome is when and how a wait ended.
type outcome struct {
	at  time.Duration
	err error
}

// join puts a caller of WaitN in line.
func (b bucket) join(ctx context.Context, n int) <-chan outcome {
	c := make(chan outcome, 1)
	go func() {
		err := b.WaitN(ctx, n)
		c <- outcome{b.age(), err}
	}()
	synctest.Wait()
	return c
}

// ways are the blocking ways to take tokens. Each returns how many it took.
var ways = map[string]func(context.Context, bucket) int{
	"Wait":  func(ctx context.Context, b bucket) int { return granted(1, b.Wait(ctx)) },
	"WaitN": func(ctx context.Context, b bucket) int { return granted(3, b.WaitN(ctx, 3)) },
	"C": func(ctx context.Context, b bucket) int {
		select {
		case <-b.C():
			return 1
		case <-ctx.Done():
		case <-b.Done():
		}
		return 0
	},
}

func granted(n int, err error) int {
	if err != nil {
		return 0
	}
	return n
}

// earned returns how many tokens r gives in d.
func earned(r sluice.Rate, d time.Duration) float64 {
	return float64(r.N) * float64(d) / float64(r.Per)
}
