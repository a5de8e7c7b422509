package parts

import (
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sluice/sluice"
)

// ErrHandler is what a failing handler returns, or panics with.
var ErrHandler = errors.New("the handler failed")

// Failures returns the ways in which a handler stops its pool, by name.
func Failures() map[string]func() error {
	return map[string]func() error{
		"error":  func() error { return ErrHandler },
		"panic":  func() error { panic(ErrHandler) },
		"Goexit": func() error { runtime.Goexit(); return nil },
	}
}

// IsFailure reports whether err comes from one of the Failures.
func IsFailure(err error) bool {
	_, panicked := errors.AsType[*sluice.PanicError](err)
	return panicked || errors.Is(err, ErrHandler)
}

// Together runs the functions at once, and waits for them all.
func Together(fs ...func()) {
	var wg sync.WaitGroup
	for _, f := range fs {
		wg.Go(f)
	}
	wg.Wait()
}

// Watchdog turns a hang into a crash that shows every goroutine.
func Watchdog(what string) (stop func() bool) {
	return time.AfterFunc(time.Minute, func() {
		debug.SetTraceback("all")
		panic(what + " hangs")
	}).Stop
}
