// Package spin is a mutex for locks that are held for tens of nanoseconds and
// wanted by many goroutines.
package spin

import (
	"sync"
	"time"
)

// Mutex is a sync.Mutex that backs off for a few microseconds before it parks.
//
// Goroutines that park on so brief a lock form a convoy that pays for a wake-up
// at each Unlock, and goroutines that retry at once trade its cache lines at each
// turn. Staying away lets the holder get through a run of turns instead.
type Mutex struct{ sync.Mutex }

// Lock locks m.
func (m *Mutex) Lock() {
	if !m.TryLock() {
		m.backOff()
	}
}

func (m *Mutex) backOff() {
	for turns := 24; turns <= 192; turns *= 2 {
		for range turns {
			_ = time.Now() // a delay of tens of nanoseconds that writes no shared memory
		}
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
