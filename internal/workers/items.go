package workers

import (
	"context"
	"fmt"
	"reflect"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/quota"
)

// Funcs is the code that takes an Engine's items.
type Funcs[T any] struct {
	Handle      func(context.Context, T) error
	HandleBatch func(context.Context, []T) error // takes the place of Handle, given Config.Batch
	Cost        func(T) map[string]int           // see CostOf
	OnDrop      func(tier string, item T, why error)
}

// Items is the way into and out of an Engine for items of type T.
//
// Go compiles generic code again for each type, in the user's package and on each rebuild.
// So the Engine is not generic, and all that needs to know T is here.
type Items[T any] struct {
	Engine *Engine
	funcs  Funcs[T]
	bare   container.Ring[T] // see fastpath.go
}

// itemType is an Items, as its Engine sees it.
type itemType interface {
	handle(context.Context, *job) error
	handleBatch(ctx context.Context, jobs []*job, riders any) error
	cost(*job) map[string]int
	value(*job) any
	dropped(tier string, j *job)
	bareItems
}

// New starts an Engine, which the caller must end.
func New[T any](ctx context.Context, cfg Config, funcs Funcs[T]) (*Items[T], error) {
	if funcs.Handle == nil && funcs.HandleBatch == nil {
		return nil, check.Invalid("handler", "nil")
	}
	it := &Items[T]{funcs: funcs}
	var err error
	it.Engine, err = newEngine(ctx, cfg, it)
	return it, err
}

// Submit accepts an item. With no room, it waits if block is set, or else fails with ErrFull.
func (it *Items[T]) Submit(ctx context.Context, tier int, key string, item T, block bool) error {
	if it.submitBare(ctx, item) {
		return nil
	}
	return it.Engine.submit(ctx, tier, key, newJob(item), block)
}

// Do accepts an item, and returns its final error.
func (it *Items[T]) Do(ctx context.Context, tier int, key string, item T) error {
	return it.Engine.do(ctx, tier, key, newJob(item))
}

// Remove takes out those of a key's waiting items that match. It returns the ones that did not
// come from Do, in the order accepted. match runs under the lock.
func (it *Items[T]) Remove(key string, match func(T) bool) []T {
	return itemsOf[T](it.Engine.remove(key, func(j *job) bool { return match(*itemOf[T](j)) }))
}

// Close stops the Engine and returns what is still to do, by tier or key, in the order accepted.
func (it *Items[T]) Close() (todo map[string][]T) {
	for _, j := range it.Engine.close() {
		if todo == nil {
			todo = make(map[string][]T)
		}
		name := j.queue.name()
		todo[name] = append(todo[name], *itemOf[T](j))
	}
	return todo
}

func (it *Items[T]) handle(ctx context.Context, j *job) error {
	return it.funcs.Handle(ctx, *itemOf[T](j))
}

func (it *Items[T]) handleBatch(ctx context.Context, jobs []*job, riders any) error {
	more, _ := riders.([]T)
	return it.funcs.HandleBatch(ctx, append(itemsOf[T](jobs), more...))
}

func (it *Items[T]) cost(j *job) map[string]int {
	if it.funcs.Cost == nil {
		return nil
	}
	return it.funcs.Cost(*itemOf[T](j))
}

func (*Items[T]) value(j *job) any { return *itemOf[T](j) }

func (it *Items[T]) dropped(tier string, j *job) {
	it.funcs.OnDrop(tier, *itemOf[T](j), sluice.ErrDropped)
}

// newJob makes a job and its item in one allocation.
func newJob[T any](item T) *job {
	both := &struct {
		job  job
		item T
	}{item: item}
	both.job.item, both.job.node.Value = &both.item, &both.job
	return &both.job
}

func itemOf[T any](j *job) *T { return j.item.(*T) }

func itemsOf[T any](jobs []*job) []T {
	if len(jobs) == 0 {
		return nil
	}
	items := make([]T, len(jobs))
	for i, j := range jobs {
		items[i] = *itemOf[T](j)
	}
	return items
}

// CostOf returns the function that gives an item's cost under l, or nil if each item is
// just one call. It fails if l needs costs that no T can give.
func CostOf[T any](l sluice.Limiter) (func(T) map[string]int, error) {
	has, err := hasCosts(l, reflect.TypeFor[T]())
	if !has {
		return nil, err
	}
	return func(item T) map[string]int {
		if c, ok := any(item).(quota.Coster); ok {
			return c.Cost()
		}
		return nil
	}, nil
}

func hasCosts(l sluice.Limiter, item reflect.Type) (bool, error) {
	k := quotaOf(l)
	switch {
	case k == nil:
		return false, nil
	case item.Kind() == reflect.Interface, item.Implements(reflect.TypeFor[quota.Coster]()):
		return true, nil
	case k.NeedsCost():
		return false, check.Invalid("Limiter", fmt.Sprintf("the Quota limits more than calls, and %v is no quota.Coster", item))
	}
	return false, nil
}
