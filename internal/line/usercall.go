package line

import (
	"context"
	"errors"
)

// A user's Take expects to be called as if by the waiter: it may read the values of its context, hang
// until that ends, or panic. So it gets the first waiter's context, that waiter stays until it has
// returned, and a panic comes out of that waiter's Wait.

// errLeft stands for the error of a Take whose context had ended, which is no failure of the Store.
var errLeft = errors.New("line: the caller has left")

// panicError carries the panic of a user's Store to the caller that it was asked for.
type panicError struct {
	value  any
	caller *Call
}

func (*panicError) Error() string { return "sluice: the store panicked" }

// raise panics if err stands for a panic.
func raise(err error) {
	if p, ok := err.(*panicError); ok { //nolint:errorlint // never wrapped
		panic(p.value)
	}
}

// sendAsCaller sends the request to a user's Store on behalf of c.
func (l *Line) sendAsCaller(c *Call) {
	t, done, parent := &l.trip, make(chan error, 1), c.ctx
	t.out, c.take = true, done
	go func() {
		left := l.loop.Now()
		ctx, cancel := context.WithCancel(parent)
		var err error = &panicError{"sluice: the store called runtime.Goexit", c}
		defer func() {
			if v := recover(); v != nil {
				err = &panicError{v, c}
			} else if err != nil && ctx.Err() != nil {
				err = errLeft
			}
			cancel()
			done <- err
			l.returned(left, err)
		}()
		l.mu.Lock()
		t.interrupt = cancel
		if l.closed {
			cancel()
		}
		l.mu.Unlock()
		err = l.config.Store.Reserve(ctx, &t.req, &t.reply)
	}()
}

// leftDuringTake deals with an error that is about one caller and not about the Store, and reports whether err is one.
func (l *Line) leftDuringTake(err error) bool {
	if p, ok := errors.AsType[*panicError](err); ok {
		l.failEach(func(c *Call) error {
			if c == p.caller {
				return p
			}
			return nil
		})
		return true
	}
	return errors.Is(err, errLeft)
}
