package httplimit

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestHostsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, err := NewTransport(TransportConfig{Limit: sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(1)}})
		require.NoError(t, err)
		defer transport.Close()
		hs := &transport.hosts

		for range 2 {
			require.NoError(t, hs.wait(context.Background(), "waited for"))
		}
		assert.Empty(t, hs.busy)

		for i := range 1000 {
			hs.pause(strconv.Itoa(i), 5*time.Second)
			time.Sleep(time.Second)
		}
		assert.LessOrEqual(t, len(hs.busy), 10, "at most twice those still paused")

		require.NoError(t, hs.wait(context.Background(), "counted"))
		transport.Close()
		assert.Zero(t, transport.own.Len())
	})
}

func TestLinesAndCountsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(1)}
		m, err := New(Config{Rules: []Rule{{Name: "r", Limit: limit, MaxWait: time.Second}}})
		require.NoError(t, err)
		for range 2 {
			m.Wrap(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		}
		assert.Equal(t, time.Second, m.Stats()["r"].Waited)
		assert.Empty(t, m.lines.byID)
		m.Close()
		assert.Zero(t, m.local.Len())
	})
}
