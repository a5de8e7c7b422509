package httplimit

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestQueuesAndCountsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(1)}
		m, err := New(Config{Rules: []Rule{{Name: "r", Limit: limit, MaxWait: time.Second}}})
		require.NoError(t, err)
		for range 2 {
			m.Wrap(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		}
		assert.Equal(t, time.Second, m.Stats()["r"].Waited)
		_, queued := m.queues.Behind(sluice.Claim{Key: "r:ip:192.0.2.1", Limit: limit}, false)
		assert.False(t, queued)
		m.Close()
		assert.Zero(t, m.local.Len())
	})
}
