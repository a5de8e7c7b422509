package keeper

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/spin"
)

// family is what a Keeper shares with its descendants. They also have one key in the Store, and so
// one slot of a Cluster. A child has its own line, in which it waits for its own limits and its
// ancestors' together. So a call is charged on all of them or none.
type family struct {
	mu      spin.Mutex
	clock   pace.Origin
	store   store
	private limit.Private // the counts, if there is no Store
	lines   line.Family
}

// Child returns a Keeper whose calls are charged to k's limits too. Children with the same name share their counts.
func (k *Keeper) Child(p *Plan, name string) (*Keeper, error) {
	k.lock()
	defer k.unlock()
	switch {
	case k.ended != nil:
		return nil, k.ended
	case p.store.ours.Store != nil && p.store.ours.Store != k.family.store.ours.Store:
		return nil, check.Invalid("Store", "it is not that of the Parent, whose Store a child uses")
	case p.adaptive && cmp.Or(p.terms.calls, k.terms.calls).N == 0:
		return nil, errNoCeiling
	}
	child := &Keeper{plan: p, family: k.family, parent: k, scope: reserve.Scope{Key: k.scope.Key, Name: k.scope.Name + "/" + strconv.Quote(name)}}
	child.init()
	child.line.Obey(k.line.Paused())
	if k.children == nil {
		k.children = make(map[*Keeper]struct{})
	}
	k.children[child] = struct{}{}
	return child, nil
}

func (k *Keeper) leaveParent() {
	if k.parent != nil {
		delete(k.parent.children, k)
	}
}

// Adaptive reports whether k learns its rate.
func (k *Keeper) Adaptive() bool { return k.plan.adaptive }

// under reports whether k is other, or descends from it.
func (k *Keeper) under(other *Keeper) bool { return k != nil && (k == other || k.parent.under(other)) }

func (k *Keeper) setOwn(t *terms) { k.own, k.starts, k.leaving = t, k.plan.schedules(t), nil }

// join sets k's terms: its own limits, on its own counts, and then its parent's.
func (k *Keeper) join() {
	t := new(*k.own)
	t.List = slices.Clone(t.List)
	for i := range t.List {
		t.List[i].Key, t.List[i].Name = k.scope.Key, k.scope.Name+t.List[i].Name
	}
	if k.parent != nil {
		above := k.parent.terms
		for _, l := range above.List {
			l.Level++
			t.List = append(t.List, l)
		}
		t.Roles, t.units = slices.Concat(t.Roles, above.Roles), slices.Concat(t.units, above.units)
		t.Stopped, t.needsCost, t.calls = t.Stopped || above.Stopped, t.needsCost || above.needsCost, cmp.Or(t.calls, above.calls)
	}
	k.terms, k.binding = t, limit.Binding{}
}

// rejoin brings new limits to k and its descendants.
func (k *Keeper) rejoin() {
	ceiling := k.terms.calls
	k.join()
	if k.feedback.learner != nil && k.terms.calls != ceiling && k.terms.calls.N > 0 {
		k.feedback.learner.SetCeiling(k.terms.calls)
		k.reportRate()
	}
	k.line.SetLimits(&k.terms.Limits)
	for child := range k.children {
		child.rejoin()
	}
}

// pause pauses k and its descendants for d, or for MaxPause if that is less.
func (k *Keeper) pause(d time.Duration) {
	if d <= 0 {
		return
	}
	d = min(d, k.plan.retry.Longest())
	k.line.Pause(d)
	k.pauseChildren(d)
	k.line.Serve()
}

// pauseChildren reaches the calls that they have booked already, which the Store's word would not.
func (k *Keeper) pauseChildren(d time.Duration) {
	for child := range k.children {
		child.line.Obey(d)
		child.line.Serve()
		child.pauseChildren(d)
	}
}
