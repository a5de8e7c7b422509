package keeper

// HasMaxWait reports whether Acquire gives up after a time. A pool then cannot hand one item's
// wait on to the next.
func (k *Keeper) HasMaxWait() bool { return k.plan.maxWait > 0 }
