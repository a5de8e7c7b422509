package spin_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/spin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMutexExcludesBriefAndLongHolders(t *testing.T) {
	const holders, turns = 8, 2000
	var mu spin.Mutex
	var wg sync.WaitGroup
	count := 0
	for range holders {
		wg.Go(func() {
			for turn := range turns {
				mu.Lock()
				seen := count
				if turn%500 == 0 {
					time.Sleep(time.Millisecond) // so that the others park
				}
				count = seen + 1
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	assert.Equal(t, holders*turns, count)
}
