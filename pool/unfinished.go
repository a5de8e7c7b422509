package pool

import "errors"

// Unfinished returns the items that [Each] or [Map] had read when it ended with err, in the order
// read. From Each, they are those that neither succeeded nor were accepted by OnError. From Map,
// whose last error it takes, they are those whose result was not yielded. Either way, they
// include an item that caused err.
//
// T is the type of the source's items. For any other type or error, Unfinished returns nil.
func Unfinished[T any](err error) []T {
	if e, ok := errors.AsType[*unfinishedError[T]](err); ok {
		return e.items
	}
	return nil
}

// unfinishedError is the error of Each or Map, with the same message.
type unfinishedError[T any] struct {
	error
	items []T
}

func (e *unfinishedError[T]) Unwrap() error { return e.error }
