package container_test

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/container"
)

func TestHeapMatchesAMap(t *testing.T) {
	var (
		rng     = rand.New(rand.NewPCG(1, 2))
		h       container.Heap[int64, int]
		indexes [5000]container.HeapIndex
		keys    = map[int]int64{}
	)
	for range 20_000 {
		v := rng.IntN(len(indexes))
		_, listed := keys[v]
		require.Equal(t, listed, indexes[v].Listed())
		if rng.IntN(3) > 0 {
			keys[v] = rng.Int64N(100)
			h.Set(&indexes[v], keys[v], int64(v), v)
		} else if got := h.Remove(&indexes[v]); listed {
			require.Equal(t, v, got)
			delete(keys, v)
		}
		require.Equal(t, len(keys), h.Len())
	}
	for _, v := range slices.SortedFunc(maps.Keys(keys), func(a, b int) int { return cmp.Or(cmp.Compare(keys[a], keys[b]), a-b) }) {
		require.Equal(t, keys[v], h.MinKey())
		require.Equal(t, v, *h.Min())
		require.Equal(t, v, h.Pop())
	}
	require.Equal(t, int64(math.MaxInt64), h.MinKey())
}
