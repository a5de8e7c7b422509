package reserve

import "reflect"

// Hook gives a sluice.Store the operation, with no exported method. The Store embeds it
// under the unexported alias hook.
type Hook struct {
	Store    Store
	Owner    any  // the sluice.Store that embeds it
	InMemory bool // Reserve never blocks
	// Room returns how many more counts the Store can hold, and how many in all. It is nil
	// for a Store that holds none in this process.
	Room func() (free, total int)
}

type hooked interface{ reserveHook() *Hook }

func (h *Hook) reserveHook() *Hook { return h }

// Within returns the Hook of one of our Stores, or of the one that a user's Store embeds.
// Otherwise it returns the zero Hook.
func Within(store any) Hook {
	h, ok := store.(hooked)
	if !ok || hookIsNil(store) {
		return Hook{}
	}
	return *h.reserveHook()
}

// Of is Within, but not for a user's Store, whose own Take may do something else.
func Of(store any) Hook {
	if h := Within(store); h.Owner == store {
		return h
	}
	return Hook{}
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
