package memstore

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
		var s *sweeper
		s = newSweeper(func() {
			s.runBy(time.Hour, 0)
			time.Sleep(time.Minute)
			finished.Add(1)
		})
		s.runBy(arith.Never, 0)
		assert.Nil(t, s.timer, "armed with nothing to sweep")
		s.runBy(time.Second, 0)
		time.Sleep(2 * time.Second)
		s.stop()
		assert.EqualValues(t, 1, finished.Load())
		time.Sleep(2 * time.Hour)
		assert.EqualValues(t, 1, finished.Load())
	})
}
