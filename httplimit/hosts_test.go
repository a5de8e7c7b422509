package httplimit

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/quota"
)

func TestAHostIsForgottenOnceItsCountAndPauseAreOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, err := NewTransport(TransportConfig{Limits: quota.MustParse("1/10min")})
		require.NoError(t, err)
		defer transport.Close()
		hs := &transport.hosts
		heldAfter := func(d time.Duration) (n int) {
			time.Sleep(d)
			synctest.Wait()
			for range hs.byHost.Range {
				n++
			}
			return n
		}
		for i := range 1000 {
			host, err := hs.host(strconv.Itoa(i))
			require.NoError(t, err)
			grant, err := host.Acquire(context.Background(), keeper.Request{})
			require.NoError(t, err)
			if grant.Accepted(); i < 10 {
				host.Pause(time.Hour)
			}
		}
		assert.Equal(t, 1000, heldAfter(9*time.Minute))
		assert.Equal(t, 10, heldAfter(3*time.Minute))
		assert.Zero(t, heldAfter(time.Hour))
		assert.Nil(t, hs.sweeper, "no timer is left")
	})
}
