package httplimit

import (
	"context"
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
	})
}
