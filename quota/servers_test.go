package quota_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/upstream"
	"github.com/sluice/sluice/quota"
)

// saturateServer keeps a Quota's callers waiting on s for d.
func saturateServer(t *testing.T, s *upstream.Server, cfg quota.Config, d time.Duration) (used float64, refused int) {
	q, err := quota.New(cfg)
	require.NoError(t, err)
	defer q.Close()
	return s.Saturate(d, func(ctx context.Context) {
		_ = q.Do(ctx, nil, func(context.Context) error { // the server keeps the score
			if reply := s.Call(0); reply.Refused {
				return sluice.RetryAfter(reply.RetryAfter, errors.New("refused"))
			}
			return nil
		})
	})
}

func TestAStatedLimitIsUsedAndNeverRefusedHoweverTheServerCounts(t *testing.T) {
	for _, c := range upstream.StatedLimits() {
		t.Run(c.Kind.Name+" at "+c.Told, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := upstream.New(c.Kind, c.PerSecond, 20*time.Millisecond, 1)
				used, refused := saturateServer(t, s, quota.Config{Limits: quota.MustParse(c.Told)}, c.Length)
				assert.GreaterOrEqual(t, used, c.Used)
				assert.Zero(t, refused)
			})
		})
	}
}

func TestAdaptiveUsesAShortWindowThatNamesAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := upstream.New(upstream.LikeHttprate(time.Second), 20, 20*time.Millisecond, 1)
		used, _ := saturateServer(t, s, quota.Config{Limits: quota.MustParse("200/s"), Adaptive: true}, 5*time.Minute)
		assert.GreaterOrEqual(t, used, 88.0)
		assert.Less(t, s.Score().Refused, 1.0)
	})
}
