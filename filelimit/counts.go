package filelimit

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
)

// The most that a file holds. Each call reads all of it, and a charge writes all of it.
const (
	maxEntries = 1000 // counts and pauses
	maxBytes   = 1 << 20
)

// counts is the reserve.Store. It keeps nothing in memory from one call to the next.
type counts struct {
	file *file
	now  func() time.Duration
}

// Reserve implements reserve.Store.
func (c *counts) Reserve(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	return c.update(ctx, func(s *state) (changed bool) {
		if req.Plain() || req.Peek {
			s.reserve(req, reply)
			return len(reply.Starts) > 0
		}
		// Most requests of a crowd come from waiters who are behind another, and change nothing.
		// If each waited for the disk, the first waiter would get the file too late for its turn.
		before := encode(s)
		s.reserve(req, reply)
		return !bytes.Equal(before, encode(s))
	})
}

// update locks and reads the file, and calls change with its state as of now. If that
// reports a change, update writes the state before it returns.
func (c *counts) update(ctx context.Context, change func(*state) (changed bool)) error {
	if err := c.file.lock(ctx); err != nil {
		return err
	}
	defer c.file.unlock()
	text, mode, err := c.file.read()
	if err != nil {
		return c.file.unusable(err)
	}
	s, err := decode(text)
	if err != nil {
		return c.file.unusable(err)
	}
	steppedBack := s.setClock(c.now())
	if !change(s) && !steppedBack { // unless a step is written down, every call would find it anew, and no time would pass
		return nil
	}
	text = encode(s)
	if s.entries() > maxEntries {
		return c.file.named(fmt.Errorf("%w: it may hold %d counts and pauses", sluice.ErrFull, maxEntries))
	}
	if len(text) > maxBytes {
		return c.file.named(fmt.Errorf("%w: it may hold %d bytes", sluice.ErrFull, maxBytes))
	}
	if err := c.file.replace(text, mode); err != nil {
		return c.file.unusable(err)
	}
	return nil
}
