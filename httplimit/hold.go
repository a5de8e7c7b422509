package httplimit

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

const maxReadAhead = 64 << 10

// held is a refused request that waits.
type held struct {
	place
	m       *Middleware
	request *http.Request
	start   time.Time
	set     *ruleSet
	charges charges // under set
}

// hold keeps a refused request until its charges are allowed, or cannot be in
// time. It returns them as last decided, under the rules then in force.
func (m *Middleware) hold(r *http.Request, set *ruleSet, cs charges) (_ charges, err error) {
	if cs.tightest().RetryAfter > cs.patience() {
		return cs, nil
	}
	readAhead(r) // before taking a place, which a slow sender could otherwise keep
	h := held{place: place{lines: &m.lines}, m: m, request: r, start: time.Now(), set: set, charges: slices.Clone(cs)}
	defer func() { h.finish(h.charges, err != nil) }()

	for !h.charges.allowed() {
		c, left := h.charges.tightest(), h.charges.patience()-time.Since(h.start)
		if !c.refuses() || c.RetryAfter > left {
			break
		}
		turn, ok := h.await(c, left)
		if !ok {
			break
		}
		if turn == nil {
			left = c.RetryAfter
		}
		if err := h.sleep(left, turn); err != nil {
			return nil, err
		}
		// Whoever ran out of time in a line has this one try out of turn, since a
		// window may free the quota of many at the very deadline.
		h.charges.forget()
		if c := h.chargeIn(h.charges); c == nil || c.lineID() != h.line.id {
			m.lines.putBehind(h.charges) // new rules have sent it to another line
		}
		if err := m.decide(r.Context(), h.charges); err != nil {
			return nil, err
		}
	}
	return h.charges, nil
}

// sleep returns after d, or when the turn comes, with the charges up to date. New
// rules wake a leader, whose turn is nil. The others keep their order by sleeping
// on, unless they no longer need what their line waits for.
func (h *held) sleep(d time.Duration, turn <-chan struct{}) error {
	ctx, timer := h.request.Context(), time.NewTimer(d)
	defer timer.Stop()
	for {
		due := true
		select {
		case <-timer.C:
		case <-turn:
		case <-ctx.Done():
		case <-h.set.replaced:
			due = turn == nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if set := h.m.rules.Load(); set.closed {
			return sluice.ErrClosed
		} else if set != h.set {
			h.set, h.charges = set, h.m.match(h.charges[:0], set, h.request).enforced()
		}
		c := h.chargeIn(h.charges)
		if due || c == nil {
			return nil
		}
		timer.Reset(c.maxWait - time.Since(h.start))
	}
}

// readAhead moves a small body into memory. An HTTP/1 server notices that the
// client has hung up only once the body has been read.
func readAhead(r *http.Request) {
	if r.Body == nil || r.ProtoMajor != 1 || r.ContentLength <= 0 || r.ContentLength > maxReadAhead {
		return
	}
	start, err := io.ReadAll(io.LimitReader(r.Body, maxReadAhead+1))
	rest := io.Reader(r.Body)
	if err != nil {
		rest = failedReader{err} // read again, a truncated body would seem whole
	}
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), rest), r.Body}
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }
