package redislimit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/quota"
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

// A script may touch only one slot, so every count and pause of a family must have its root's hash tag.
func aFamilyOfQuotasSharesItsLimits(t *testing.T, cluster redistest.Cluster) {
	open := func(cfg quota.Config) *quota.Quota {
		cfg.MaxWait = time.Hour // which is less than any wait here, so a call that must wait fails at once
		return quotatest.New(t, cfg)
	}
	type family struct{ model, free, grandchild *quota.Quota }
	process := func() family {
		s := newStore(t, cluster.Client(), redislimit.Config{Timeout: patient})
		account := open(quota.Config{Store: s, Key: "account", Limits: quota.MustParse("7/1000h"), InFlight: 2})
		model := open(quota.Config{Parent: account, Key: strings.Repeat("{model}", 100), Limits: quota.MustParse("3/1000h sliding-log")})
		return family{model, open(quota.Config{Parent: account, Key: "{}"}), open(quota.Config{Parent: model, Key: "}"})}
	}
	a, b := process(), process()

	for _, q := range []*quota.Quota{a.model, b.model, a.grandchild} {
		require.NoError(t, wait(q))
	}
	require.ErrorIs(t, wait(b.grandchild), sluice.ErrDropped, "the model's limit is spent")
	for _, q := range []*quota.Quota{a.free, b.free, a.free, b.free} {
		require.NoError(t, wait(q))
	}
	require.ErrorIs(t, wait(a.free), sluice.ErrDropped, "the account's limit is spent")
}
