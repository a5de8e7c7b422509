package upstream_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/testkit/upstream"
)

// steady sends calls evenly, at a multiple of the limit, and returns the score.
func steady(t *testing.T, kind upstream.Kind, load float64) (score upstream.Score) {
	synctest.Test(t, func(*testing.T) {
		s := upstream.New(kind, 10, 2*time.Second, 1)
		var calls sync.WaitGroup
		for start := time.Now(); time.Since(start) < upstream.Length; {
			calls.Go(func() { s.Call(0) })
			time.Sleep(time.Duration(float64(time.Second) / (load * s.LimitAt(time.Since(start)))))
		}
		calls.Wait()
		score = s.Score()
	})
	return score
}

func TestEveryKindKeepsItsLimit(t *testing.T) {
	assert.Len(t, upstream.Kinds(), 21)
	for _, kind := range upstream.Kinds() {
		under, over := steady(t, kind, 0.5), steady(t, kind, 2)
		if kind.Name == "outage" {
			assert.InDelta(t, 5, under.Refused, 0.1)
		} else {
			assert.InDelta(t, 0, under.Refused, 1, kind.Name)
		}
		assert.InDelta(t, 50, under.Used, 3.5, kind.Name)
		assert.Greater(t, over.Refused, 40.0, kind.Name)
		assert.LessOrEqual(t, over.Used, 110.0, kind.Name)
	}
}
