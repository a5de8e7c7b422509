package httplimit

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/keeper"
)

const sweepEvery = 30 * time.Second

// A hostID names one count of a Transport.
type hostID struct {
	name string
	key  string // from TransportConfig.Key
}

// storeKey names the count in a Store and in errors. The key may be a secret.
func (id hostID) storeKey() string {
	if id.key == "" {
		return id.name
	}
	hash := sha256.Sum256([]byte(id.key))
	return fmt.Sprintf("%s/%x", id.name, hash[:16])
}

// hostName gives every spelling of a host one name, and allocates for no usual one.
func hostName(u *url.URL) string {
	name := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(u.Host), ":443"), ":80")
	if colon := strings.IndexByte(name, ':'); colon > 0 && name[colon-1] == '.' {
		return name[:colon-1] + name[colon:]
	}
	return strings.TrimSuffix(name, ".")
}

// hosts holds a Keeper for each host in use, and forgets those that have nothing
// left to remember. Its timer runs only while it holds any.
type hosts struct {
	plan    *keeper.Plan
	keepers sync.Map // hostID to *keeper.Keeper; changed only under mu

	mu        sync.Mutex
	count     int
	forgotten sluice.Stats // of the keepers that are gone
	sweeper   *time.Timer
	closed    bool
}

func (hs *hosts) get(id hostID) (*keeper.Keeper, error) {
	if k, ok := hs.keepers.Load(id); ok {
		return k.(*keeper.Keeper), nil
	}
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return nil, sluice.ErrClosed
	}
	id = hostID{strings.Clone(id.name), strings.Clone(id.key)} // or they would keep a whole URL alive
	k, found := hs.keepers.LoadOrStore(id, hs.plan.Keeper(id.storeKey()))
	if !found {
		if hs.count++; hs.sweeper == nil {
			hs.sweeper = time.AfterFunc(sweepEvery, hs.sweep)
		}
	}
	return k.(*keeper.Keeper), nil
}

func (hs *hosts) sweep() {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return
	}
	for id, value := range hs.keepers.Range {
		if k := value.(*keeper.Keeper); k.Retire() {
			hs.keepers.Delete(id)
			hs.count--
			hs.forgotten = addStats(hs.forgotten, k.Stats())
			hs.forgotten.Rate = 0
		}
	}
	if hs.count > 0 {
		hs.sweeper.Reset(sweepEvery)
	} else {
		hs.sweeper = nil
	}
}

func (hs *hosts) stats() sluice.Stats {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	sum := hs.forgotten
	for _, k := range hs.keepers.Range {
		sum = addStats(sum, k.(*keeper.Keeper).Stats())
	}
	return sum
}

// addStats adds the fields that a Keeper counts for a Transport.
func addStats(a, b sluice.Stats) sluice.Stats {
	return sluice.Stats{
		Admitted: a.Admitted + b.Admitted, Refused: a.Refused + b.Refused, Retried: a.Retried + b.Retried,
		Waiting: a.Waiting + b.Waiting, Running: a.Running + b.Running,
		Waited: arith.Total(a.Waited + b.Waited), Rate: a.Rate + b.Rate,
	}
}

func (hs *hosts) close() {
	hs.mu.Lock()
	hs.closed = true
	if hs.sweeper != nil {
		hs.sweeper.Stop()
	}
	hs.mu.Unlock()
	// Outside the lock, since a Keeper may wait for a call to its Store to end.
	for _, k := range hs.keepers.Range {
		k.(*keeper.Keeper).Close()
	}
}
