package meter_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/storetest"
	"github.com/sluice/sluice/meter"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newStore(t testing.TB, maxKeys int) *meter.Store {
	t.Helper()
	s, err := meter.NewStore(meter.StoreConfig{MaxKeys: maxKeys})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestStoreContract(t *testing.T) {
	subject := storetest.Subject{New: func(t *testing.T) sluice.Store { return newStore(t, 0) }, Tick: time.Nanosecond}
	t.Run("FakeClock", func(t *testing.T) { storetest.Run(t, subject) })
	subject.RealClock = true
	t.Run("RealClock", func(t *testing.T) { storetest.Run(t, subject) })
}
