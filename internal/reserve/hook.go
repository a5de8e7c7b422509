package reserve

import "reflect"

// Inside is what one of our Stores has beyond sluice.Store.
type Inside struct {
	Store    Store
	Owner    any  // the sluice.Store itself
	InMemory bool // Reserve never blocks
	// Room returns how many more counts the Store can hold, and how many in all. It is nil
	// for a Store that holds none in this process.
	Room func() (free, total int)
}

// Hook gives a sluice.Store its Inside, with no exported method or field. The Store embeds it
// under the unexported alias hook.
type Hook struct{ inside Inside }

// Hook returns the Hook for the Owner to embed.
func (in Inside) Hook() Hook { return Hook{in} }

type hooked interface{ reserveInside() Inside }

func (h *Hook) reserveInside() Inside { return h.inside }

// Within returns the Inside of one of our Stores, or of the one that a user's Store embeds.
// Otherwise it returns the zero Inside.
func Within(store any) Inside {
	h, ok := store.(hooked)
	if !ok || hookIsNil(store) {
		return Inside{}
	}
	return h.reserveInside()
}

// Of is Within, but not for a user's Store, whose own Take may do something else.
func Of(store any) Inside {
	if in := Within(store); in.Owner == store {
		return in
	}
	return Inside{}
}

// hookIsNil reports whether store is a nil pointer, or embeds one of ours that is nil, as a
// user's fake may.
func hookIsNil(store any) bool {
	v := reflect.Indirect(reflect.ValueOf(store))
	if !v.IsValid() {
		return true
	}
	field, ok := v.Type().FieldByName("hook")
	if !ok {
		return false
	}
	_, err := v.FieldByIndexErr(field.Index)
	return err != nil
}
