package container

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestListsAgreeWithSlices(t *testing.T) {
	var lists [2]List[int]
	var want [2][]int
	nodes := make([]Node[int], 10)
	for i := range nodes {
		nodes[i].Value = i + 1
	}
	forget := func(which, value int) {
		want[which] = slices.DeleteFunc(want[which], func(v int) bool { return v == value })
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		n, which := &nodes[random.IntN(len(nodes))], random.IntN(2)
		there := slices.Contains(want[which], n.Value)
		require.Equal(t, there, lists[which].Has(n))
		switch random.IntN(4) {
		case 0:
			lists[which].Push(n)
			forget(0, n.Value)
			forget(1, n.Value)
			want[which] = append(want[which], n.Value)
		case 1:
			lists[which].Include(n, true)
			if !there {
				forget(1-which, n.Value)
				want[which] = append(want[which], n.Value)
			}
		case 2:
			lists[which].Include(n, false)
			forget(which, n.Value)
		default:
			n.Remove()
			forget(0, n.Value)
			forget(1, n.Value)
		}
		for i := range lists {
			require.True(t, slices.Equal(want[i], slices.Collect(lists[i].All)))
			require.Equal(t, len(want[i]), lists[i].Len())
			require.Equal(t, append(slices.Clone(want[i]), 0)[0], lists[i].Front())
		}
	}
}
