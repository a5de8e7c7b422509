package redislimit_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func TestThreeProcessesShareAQuota(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 20 * time.Millisecond} {
		t.Run(roundTrip.String(), func(t *testing.T) {
			quotatest.Run(t, quotatest.Subject{RealClock: true, New: func(t *testing.T) func() sluice.Store {
				link := redistest.Start(t).Proxy(roundTrip)
				return func() sluice.Store { return newStore(t, link.Client(), redislimit.Config{Timeout: patient}) }
			}})
		})
	}
}
