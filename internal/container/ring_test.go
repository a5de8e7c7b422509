package container

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMatchesASlice(t *testing.T) {
	for seed := range uint64(5) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var r Ring[int]
		var want []int
		for _, goal := range []int{3, 0, 2*ringKeeps + 1, 5, 100, 0} { // it grows and shrinks while wrapped around
			for len(want) != goal {
				if v := rng.Int(); len(want) > 0 && (len(want) > goal) == (v%5 > 0) {
					require.Equal(t, want[0], r.Pop())
					want = want[1:]
				} else {
					r.Push(v)
					want = append(want, v)
				}
			}
			require.Equal(t, goal, r.Len())
			for i, v := range want {
				require.Equal(t, v, *r.At(i))
			}
		}
	}
}

func TestEmptiedRingLetsGoOfItsMemory(t *testing.T) {
	var r Ring[*int]
	for range 100_000 {
		r.Push(new(int))
	}
	for r.Len() > 0 {
		r.Pop()
	}
	assert.Equal(t, make([]*int, ringKeeps), r.buf)
}

func TestWarmRingDoesNotAllocate(t *testing.T) {
	var r Ring[int]
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		for i := range ringKeeps {
			r.Push(i)
		}
		for range ringKeeps {
			r.Pop()
		}
	}))
}
