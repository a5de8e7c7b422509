package redislimit_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/redistest"
	"github.com/sluice/sluice/internal/storetest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/redislimit"
)

func runBookingContract(t *testing.T, client redis.UniversalClient) {
	var stores atomic.Int32
	storetest.RunBooking(t, storetest.Subject{Tick: time.Microsecond, RealClock: true, New: func(t *testing.T) sluice.Store {
		return newStore(t, client, redislimit.Config{Prefix: fmt.Sprint("book", stores.Add(1), ":"), Timeout: patient})
	}})
}

func TestBookingContractOnAFakeClock(t *testing.T) {
	t.Parallel()
	storetest.RunBooking(t, storetest.Subject{Tick: time.Microsecond, New: func(t *testing.T) sluice.Store {
		return newStore(t, newFake(t).client(), redislimit.Config{})
	}})
}

func TestBookingContractOnAServer(t *testing.T) {
	t.Parallel()
	runBookingContract(t, redistest.Start(t).Client())
}

func TestBookingContractOnAHostedServer(t *testing.T) {
	t.Parallel()
	runBookingContract(t, redistest.StartHosted(t).Client())
}

func TestNoTrafficExceedsTheLimit(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for seed := range uint64(20) {
		s, pass := clocked(t, server)
		storetest.Traffic(t, s, 1000+seed, 300, false, pass)
	}
}

func TestBooksAsMeterDoes(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for seed := range uint64(40) {
		var want []booking.Reply
		synctest.Test(t, func(t *testing.T) {
			local, err := meter.NewStore(meter.StoreConfig{})
			require.NoError(t, err)
			defer local.Close()
			want = storetest.Traffic(t, local, seed, 300, true, func(d time.Duration) time.Time {
				time.Sleep(d)
				return time.Now()
			})
		})
		s, pass := clocked(t, server)
		for i, got := range storetest.Traffic(t, s, seed, 300, true, pass) {
			require.Equal(t, rounded(want[i]), rounded(got), "seed %d, reply %d", seed, i)
		}
	}
}

// rounded describes a reply with no receipts, and to a quarter of a millisecond. A
// refund may keep back a tick, and the ticks differ.
func rounded(r booking.Reply) string {
	const grain = time.Millisecond / 4
	text := fmt.Sprint(r.Paused, r.Wait.Round(grain), r.Retry.Round(grain))
	for _, c := range r.Counts {
		text += fmt.Sprint(" | left ", c.Remaining, c.Wait.Round(grain), c.ResetAfter.Round(grain))
	}
	for _, g := range r.Grants {
		text += fmt.Sprint(" | granted ", g.Times, g.Wait.Round(grain))
	}
	return text
}
