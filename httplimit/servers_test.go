package httplimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/upstream"
	"github.com/sluice/sluice/quota"
)

// callerOf returns a function that sends one request to s through a new Transport. The server keeps the score.
func callerOf(t *testing.T, s *upstream.Server, told string, adaptive bool) func(context.Context) {
	transport, err := httplimit.NewTransport(httplimit.TransportConfig{Base: s, Limits: quota.MustParse(told), Adaptive: adaptive})
	require.NoError(t, err)
	t.Cleanup(transport.Close)
	return func(ctx context.Context) {
		resp, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/", nil))
		if err == nil {
			resp.Body.Close()
		}
	}
}

func TestTransportUsesAStatedLimitHoweverTheServerCountsAndWhateverItSays(t *testing.T) {
	for _, c := range upstream.StatedLimits() {
		t.Run(c.Kind.Name+" at "+c.Told, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := upstream.New(c.Kind, c.PerSecond, 20*time.Millisecond, 1)
				used, refused := s.Saturate(c.Length, callerOf(t, s, c.Told, false))
				assert.GreaterOrEqual(t, used, c.Used)
				assert.Zero(t, refused)
			})
		})
	}
}

func TestAResetThatEqualsTheDateDelaysNothing(t *testing.T) {
	for phase := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			s := upstream.New(upstream.LikeHttprate(time.Second), 56, time.Millisecond, phase)
			call, start := callerOf(t, s, "50/s burst 1", false), time.Now()
			for range 151 {
				call(context.Background())
			}
			assert.Less(t, time.Since(start), 3300*time.Millisecond)
			assert.Zero(t, s.Score().Refused)
		})
	}
}

func TestAdaptiveTransportUsesAShortWindowThatNamesAWaitOrCounts(t *testing.T) {
	for _, kind := range []upstream.Kind{upstream.LikeAzure(), upstream.LikeHttprate(time.Second), upstream.LikeExpress(time.Second)} {
		t.Run(kind.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := upstream.New(kind, 20, 20*time.Millisecond, 1)
				used, _ := s.Saturate(5*time.Minute, callerOf(t, s, "200/s", true))
				assert.GreaterOrEqual(t, used, 88.0)
				assert.Less(t, s.Score().Refused, 1.0)
			})
		})
	}
}

// Its reset stays, as a fixed window's does, but its room comes all the while.
func TestAWindowThatIsEstimatedFromTwoIsNotWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := upstream.New(upstream.LikeHttprate(time.Minute), 5, 20*time.Millisecond, 1)
		used, _ := s.Saturate(10*time.Minute, callerOf(t, s, "50/s", false))
		assert.Greater(t, used, 75.0)
	})
}
