package upstream_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testkit/upstream"
)

// untilRefused sends requests one after another, and returns how many were accepted and the first refusal.
func untilRefused(t *testing.T, s *upstream.Server) (accepted int, refusal *http.Response) {
	for ; ; accepted++ {
		resp, err := s.RoundTrip(httptest.NewRequest(http.MethodGet, "/", nil))
		require.NoError(t, err)
		if resp.StatusCode != http.StatusOK {
			return accepted, resp
		}
	}
}

func TestModelsRefuseAsTheRealServersDo(t *testing.T) {
	const epoch = 946684800 // when a bubble's clock starts
	for _, c := range []struct {
		kind             upstream.Kind
		accepted, status int
		retryAfter       string
		reset            string
	}{
		{upstream.LikeNginx(), 1, 503, "", ""},
		{upstream.LikeHAProxy(time.Second), 10, 429, "", ""},
		{upstream.LikeHttprate(time.Second), 10, 429, "1", strconv.Itoa(epoch)},
		{upstream.LikeExpress(time.Second), 10, 429, "1", strconv.Itoa(epoch + 1)},
		{upstream.LikeThrottled(), 2, 429, "1", "1"},
		{upstream.LikeAzure(), 10, 429, "1", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			accepted, refusal := untilRefused(t, upstream.New(c.kind, 10, time.Millisecond, 1))
			assert.Equal(t, c.accepted, accepted, c.kind.Name)
			assert.Equal(t, c.status, refusal.StatusCode, c.kind.Name)
			assert.Equal(t, c.retryAfter, refusal.Header.Get("Retry-After"), c.kind.Name)
			assert.Equal(t, c.reset, refusal.Header.Get("X-RateLimit-Reset"), c.kind.Name)
			if c.reset != "" {
				assert.Equal(t, "0", refusal.Header.Get("X-RateLimit-Remaining"), c.kind.Name)
			}
		})
	}
}

func TestAnEstimatedWindowStillCountsPartOfABunchAPeriodLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := upstream.New(upstream.LikeHttprate(time.Minute), 10, time.Millisecond, 1)
		first, _ := untilRefused(t, s)
		time.Sleep(time.Minute)
		second, _ := untilRefused(t, s)
		assert.Equal(t, 600, first)
		assert.Positive(t, second)
		assert.Less(t, second, 550)
	})
}
