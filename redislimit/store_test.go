package redislimit_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/redistest"
	"github.com/sluice/sluice/internal/storetest"
	"github.com/sluice/sluice/redislimit"
)

// runContract runs the contract on real time, each test under its own prefix.
func runContract(t *testing.T, client redis.UniversalClient) {
	var stores atomic.Int32
	storetest.Run(t, storetest.Subject{Tick: time.Microsecond, RealClock: true, New: func(t *testing.T) sluice.Store {
		return newStore(t, client, redislimit.Config{Prefix: fmt.Sprint(stores.Add(1), ":"), Timeout: patient})
	}})
}

func TestContractOnAFakeClock(t *testing.T) {
	t.Parallel()
	storetest.Run(t, storetest.Subject{Tick: time.Microsecond, New: func(t *testing.T) sluice.Store {
		return newStore(t, newFake(t).client(), redislimit.Config{})
	}})
}

func TestContractOnAServer(t *testing.T) {
	t.Parallel()
	runContract(t, redistest.Start(t).Client())
}
