package expiring

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/arith"
)

func TestStopJoinsASweepAndCancelsTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var finished atomic.Int32
		var s *Sweeper
		s = NewSweeper(func() {
			s.RunBy(time.Hour, 0)
			time.Sleep(time.Minute)
			finished.Add(1)
		})
		s.RunBy(arith.Never, 0)
		assert.Nil(t, s.timer, "armed with nothing to sweep")
		s.RunBy(time.Second, 0)
		time.Sleep(2 * time.Second)
		s.Stop()
		assert.EqualValues(t, 1, finished.Load())
		time.Sleep(2 * time.Hour)
		assert.EqualValues(t, 1, finished.Load())
	})
}
