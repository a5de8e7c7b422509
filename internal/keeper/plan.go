package keeper

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/retry"
)

// Config is quota.Config, without the Key.
type Config struct {
	Limits   map[string][]sluice.Limit
	Store    sluice.Store
	Margin   time.Duration
	Adaptive bool
	Attempts int
	MaxPause time.Duration
	InFlight int
	MaxWait  time.Duration

	// InFamily says that it has a parent or children, whose limits may be the only ones.
	InFamily bool
	// AnyStore accepts a user's own Store, and uses one that embeds ours through Take too.
	// There is then no Margin, and pauses are not shared.
	AnyStore bool
	// Totals counts the calls of the Plan's Keepers. Nil: the Plan has its own.
	Totals *Totals
}

// A Plan is a Config that has been checked. Any number of Keepers may share it.
type Plan struct {
	store    store
	margin   time.Duration
	adaptive bool
	inFamily bool
	inFlight int
	maxWait  time.Duration
	retry    retry.Policy
	terms    *terms
	totals   *Totals
}

// NewPlan checks c. Errors wrap sluice.ErrInvalid.
func NewPlan(c Config) (*Plan, error) {
	p := &Plan{
		margin: c.Margin, adaptive: c.Adaptive, inFamily: c.InFamily, inFlight: c.InFlight, maxWait: c.MaxWait,
		retry: retry.Policy{Attempts: c.Attempts, MaxPause: c.MaxPause}, totals: cmp.Or(c.Totals, new(Totals)),
	}
	var badStore, badLimits error
	p.store, badStore = storeOf(c)
	p.terms, badLimits = p.layOut(c.Limits, func(l sluice.Limit) error { return cmp.Or(l.Validate(), check.NotPaused(l.Rate)) })
	err := cmp.Or(check.NotNegative("InFlight", c.InFlight), badLimits, badStore,
		check.NotNegative("Attempts", c.Attempts), check.NotNegative("MaxPause", c.MaxPause), check.NotNegative("MaxWait", c.MaxWait))
	if err != nil {
		return nil, err
	}
	return p, nil
}

func storeOf(c Config) (store, error) {
	if c.Store == nil {
		return store{}, nil
	}
	if err := check.NotNilPointer("Store", c.Store); err != nil {
		return store{}, err
	}
	inside := reserve.Within(c.Store)
	if c.AnyStore {
		inside = reserve.Of(c.Store)
	}
	switch {
	case inside.Store != nil:
		return store{ours: inside}, nil
	case c.AnyStore && c.InFlight == 0:
		return store{users: c.Store}, nil
	}
	return store{}, check.Invalid("Store", fmt.Sprintf("this %T cannot give a charge back; use a Store of package meter, filelimit or redislimit", c.Store))
}
