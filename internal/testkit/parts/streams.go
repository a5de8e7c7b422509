package parts

import (
	"context"
	"iter"

	"github.com/sluice/sluice/pool"
)

// A Stream runs Map or Each to its end. Map gives each result to more, and its loop
// is left when that says false.
type Stream func(ctx context.Context, s Setup, ids iter.Seq[int], more func(id int) bool) error

// Streams returns Map and Each, by name.
func Streams() map[string]Stream {
	return map[string]Stream{
		"Each": func(ctx context.Context, s Setup, ids iter.Seq[int], _ func(int) bool) error {
			return pool.Each(ctx, s.pool(true), ids, s.Handle)
		},
		"Map": func(ctx context.Context, s Setup, ids iter.Seq[int], more func(int) bool) error {
			echo := func(ctx context.Context, id int) (int, error) { return id, s.Handle(ctx, id) }
			for id, err := range pool.Map(ctx, s.pool(true), ids, echo) {
				if err != nil || !more(id) {
					return err
				}
			}
			return nil
		},
	}

}
