package crew

import (
	"sync"
	"time"
)

// mutex is a sync.Mutex that backs off for a few microseconds before it parks.
//
// The crew's lock is held for tens of nanoseconds, twice an item. With short
// handlers, goroutines that park on it form a convoy that pays for a wake-up at
// each Unlock, and goroutines that retry at once trade its cache lines at each
// item. Staying away lets the holder get through a run of items instead.
type mutex struct{ sync.Mutex }

func (m *mutex) Lock() {
	if !m.TryLock() {
		m.backOff()
	}
}

func (m *mutex) backOff() {
	for turns := 24; turns <= 192; turns *= 2 {
		for range turns {
			time.Now() // a delay of tens of nanoseconds that writes no shared memory
		}
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
