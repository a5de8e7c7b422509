package quotatest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/meter"
)

// ErrDown is the error of a Far that is Down, or loses a reply.
var ErrDown = errors.New("the store is down")

// Memory returns a meter.Store that is closed with the test.
func Memory(t *testing.T) *meter.Store {
	s, err := meter.NewStore(meter.StoreConfig{})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// Far is a Store of ours, behind a link that takes time and can fail.
type Far struct {
	sluice.Store
	hook
	Down        atomic.Bool  // requests fail without reaching the Store
	LoseReplies atomic.Int32 // so many requests are carried out, and then fail
	Requests    atomic.Int64
	RoundTrip   time.Duration
}

type hook = reserve.Hook

// NewFar puts s a round trip away.
func NewFar(s sluice.Store, roundTrip time.Duration) *Far {
	f := &Far{Store: s, RoundTrip: roundTrip}
	f.hook = reserve.Inside{Store: f, Owner: f}.Hook()
	return f
}

// Reserve implements reserve.Store.
func (f *Far) Reserve(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	f.Requests.Add(1)
	time.Sleep(f.RoundTrip / 2)
	defer time.Sleep(f.RoundTrip / 2)
	if f.Down.Load() {
		return ErrDown
	}
	err := reserve.Of(f.Store).Store.Reserve(ctx, req, reply)
	if f.LoseReplies.Load() > 0 {
		f.LoseReplies.Add(-1)
		return ErrDown
	}
	return err
}
