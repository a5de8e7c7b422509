package waitq_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/waitq"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errVerdict = errors.New("the owner's verdict")

// owner is what a user of the package holds.
type owner struct {
	waitq.Pool[int]
	mu   sync.Mutex
	line waitq.Queue[int]
	left []int
}

func (o *owner) wait(ctx context.Context, w *waitq.Waiter[int]) error {
	o.mu.Lock()
	return o.Wait(ctx, &o.mu, w, func(v int) { o.left = append(o.left, v) })
}

func TestLinesMatchSlices(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var (
		o     owner
		lines [2]waitq.Queue[int]
		want  [2][]*waitq.Waiter[int]
	)
	for v := range 5000 {
		from, to := rng.IntN(2), rng.IntN(2)
		if n := len(want[from]); rng.IntN(8) >= n {
			want[to] = append(want[to], o.Join(&lines[to], v))
		} else {
			i := rng.IntN(n)
			w := want[from][i]
			if want[from] = slices.Delete(want[from], i, i+1); rng.IntN(2) == 0 {
				lines[to].Push(w)
				want[to] = append(want[to], w)
			} else {
				w.Wake(nil)
				require.NoError(t, o.wait(context.Background(), w)) // and it is recycled
			}
		}
		for i := range lines {
			require.Equal(t, len(want[i]), lines[i].Len())
			if front := lines[i].Front(); len(want[i]) > 0 {
				require.Same(t, want[i][0], front)
			} else {
				require.Nil(t, front)
			}
		}
	}
}

func TestOnlyTheWaiterWhoGivesUpLeaves(t *testing.T) {
	var o owner
	first, second, third := o.Join(&o.line, 1), o.Join(&o.line, 2), o.Join(&o.line, 3)
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	require.ErrorIs(t, o.wait(ctx, second), context.Canceled)
	assert.Equal(t, 2, o.line.Len())

	o.line.WakeAll(errVerdict)
	assert.Zero(t, o.line.Len())
	require.ErrorIs(t, o.wait(context.Background(), first), errVerdict)
	require.ErrorIs(t, o.wait(ctx, third), errVerdict, "a verdict that was given stands")
	assert.Equal(t, []int{2}, o.left)
}

func TestWakeRacingCancelHasOneWinner(t *testing.T) {
	var o owner
	for v := range 2000 {
		ctx, cancel := context.WithCancel(context.Background())
		w := o.Join(&o.line, v)
		var wg sync.WaitGroup
		var woken bool
		wg.Go(func() {
			cancel()
			o.mu.Lock()
			defer o.mu.Unlock()
			woken = o.line.Len() > 0
			o.line.WakeAll(nil)
		})
		err := o.wait(ctx, w)
		wg.Wait()
		require.Equal(t, woken, err == nil)
		require.Equal(t, woken, len(o.left) == 0)
		o.left = nil
	}
}
