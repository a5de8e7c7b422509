package httplimit

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/keeper"
)

const sweepEvery = 30 * time.Second

// keyOf names a request's count, in a Store and in errors. What Key returns may be a secret.
func (t *Transport) keyOf(req *http.Request) string {
	host := hostName(req.URL)
	if t.key != nil {
		if key := t.key(req); key != "" {
			hash := sha256.Sum256([]byte(key))
			return host + "/" + hex.EncodeToString(hash[:16])
		}
	}
	return host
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
	keepers sync.Map // from keyOf to *keeper.Keeper; changed only under mu

	mu        sync.Mutex
	forgotten sluice.Stats // of the keepers that are gone
	sweeper   *time.Timer
	closed    bool
}

func (hs *hosts) get(key string) (*keeper.Keeper, error) {
	if k, ok := hs.keepers.Load(key); ok {
		return k.(*keeper.Keeper), nil
	}
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return nil, sluice.ErrClosed
	}
	key = strings.Clone(key) // or it would keep a whole URL alive
	k, _ := hs.keepers.LoadOrStore(key, hs.plan.Keeper(key))
	if hs.sweeper == nil {
		hs.sweeper = time.AfterFunc(sweepEvery, hs.sweep)
	}
	return k.(*keeper.Keeper), nil
}

func (hs *hosts) sweep() {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return
	}
	hs.sweeper = nil
	for key, value := range hs.keepers.Range {
		if k := value.(*keeper.Keeper); k.Retire() {
			hs.keepers.Delete(key)
			hs.forgotten = addStats(hs.forgotten, k.Stats())
			hs.forgotten.Rate = 0
		} else if hs.sweeper == nil {
			hs.sweeper = time.AfterFunc(sweepEvery, hs.sweep)
		}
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
