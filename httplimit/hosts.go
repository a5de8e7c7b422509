package httplimit

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/quota"
)

const sweepEvery = 30 * time.Second

// destination says whose limits a request is under. Its names reach a Store, and what Key and Route
// return may be a secret, so those are hashed.
type destination struct {
	host   string // with its Key
	route  string // "" for the host's own
	limits quota.Limits
}

func (t *Transport) destinationOf(req *http.Request) destination {
	to := destination{host: hostName(req.URL)}
	if t.key != nil {
		if key := t.key(req); key != "" {
			to.host += "/" + hashed(key)
		}
	}
	if t.route != nil {
		if name, limits := t.route(req); name != "" || len(limits) > 0 {
			to.route, to.limits = hashed(name), limits
		}
	}
	return to
}

func hashed(secret string) string {
	hash := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(hash[:16])
}

// hostName gives every spelling of a host one name, and allocates for no usual one.
func hostName(u *url.URL) string {
	name := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(u.Host), ":443"), ":80")
	if colon := strings.IndexByte(name, ':'); colon > 0 && name[colon-1] == '.' {
		return name[:colon-1] + name[colon:]
	}
	return strings.TrimSuffix(name, ".")
}

// hosts holds a Keeper for each host and route in use, and forgets those that have nothing
// left to remember. Its timer runs only while it holds any.
type hosts struct {
	plan   *keeper.Plan
	routes keeper.Config // but for their Limits
	totals keeper.Totals

	// From names to *keeper.Keeper. They change only under mu.
	byHost, byRoute sync.Map

	mu      sync.Mutex
	sweeper *time.Timer
	closed  bool
}

// get returns the Keeper of a destination.
func (hs *hosts) get(to *destination) (*keeper.Keeper, error) {
	if to.route == "" {
		return hs.host(to.host)
	}
	name := to.route + to.host
	if k, ok := hs.byRoute.Load(name); ok {
		return k.(*keeper.Keeper), nil
	}
	config := hs.routes
	config.Limits = to.limits
	plan, err := keeper.NewPlan(config)
	if err = cmp.Or(onlyCalls(to.limits), err); err != nil {
		return nil, fmt.Errorf("%w, from Route", err)
	}
	host, err := hs.host(to.host)
	if err != nil {
		return nil, err
	}
	return hs.add(&hs.byRoute, name, func() (*keeper.Keeper, error) { return host.Child(plan, to.route) })
}

func (hs *hosts) host(name string) (*keeper.Keeper, error) {
	if k, ok := hs.byHost.Load(name); ok {
		return k.(*keeper.Keeper), nil
	}
	own := strings.Clone(name) // or it would keep a whole URL alive
	return hs.add(&hs.byHost, own, func() (*keeper.Keeper, error) { return hs.plan.Keeper(own), nil })
}

// add returns the Keeper that has a name, which it makes unless another request just has.
func (hs *hosts) add(keepers *sync.Map, name string, create func() (*keeper.Keeper, error)) (*keeper.Keeper, error) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return nil, sluice.ErrClosed
	}
	if k, ok := keepers.Load(name); ok {
		return k.(*keeper.Keeper), nil
	}
	k, err := create()
	if err != nil {
		return nil, err
	}
	keepers.Store(name, k)
	hs.sweepLater()
	return k, nil
}

func (hs *hosts) sweepLater() {
	if hs.sweeper == nil {
		hs.sweeper = time.AfterFunc(sweepEvery, hs.sweep)
	}
}

func (hs *hosts) sweep() {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return
	}
	hs.sweeper = nil
	for _, keepers := range []*sync.Map{&hs.byRoute, &hs.byHost} { // a host stays while it has routes
		for name, k := range keepers.Range {
			if k.(*keeper.Keeper).Retire() {
				keepers.Delete(name)
			} else {
				hs.sweepLater()
			}
		}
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
	for _, k := range hs.byHost.Range {
		k.(*keeper.Keeper).Close()
	}
}
