package booking

// Hook gives a sluice.Store the optional interface with no exported method. The
// Store embeds it under an unexported alias.
type Hook struct {
	Self     any // the Store that embeds it
	Booker   Store
	InMemory bool
	Room     func() (free, total int)
}

func (h *Hook) bookingHook() *Hook { return h }

// Found is what [Of] finds in a sluice.Store.
type Found struct {
	Store         // nil if it lacks the interface
	InMemory bool // Book never blocks
	// Wrapped is set for a user's type that embeds one of our Stores. It may override
	// Take and TakeAll, which Book does not call.
	Wrapped bool
	// Room returns how many more counts the Store can hold, and how many in all. It
	// is nil for a Store that holds none in this process.
	Room func() (free, total int)
}

// Of looks for the optional interface in a sluice.Store. A nil pointer to one of ours
// lacks it, and so does a user's fake that embeds such a pointer.
func Of(store any) Found {
	defer func() { _ = recover() }() // only following the pointer shows that it is nil
	hooked, ok := store.(interface{ bookingHook() *Hook })
	if !ok {
		return Found{}
	}
	h := hooked.bookingHook()
	return Found{Store: h.Booker, InMemory: h.InMemory, Wrapped: h.Self != store, Room: h.Room}
}
