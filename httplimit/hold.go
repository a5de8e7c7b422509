package httplimit

import (
	"bytes"
	"io"
	"net/http"
	"time"

	"github.com/sluice/sluice"
)

const maxReadAhead = 64 << 10

// hold keeps a refused request until its charges are allowed, or cannot be in
// time. It returns them as last decided, under the rules then in force.
func (m *Middleware) hold(r *http.Request, set *ruleSet, cs charges) (_ charges, err error) {
	if cs.tightest().RetryAfter > cs.patience() {
		return cs, nil
	}
	readAhead(r) // before taking a place, which a slow sender could otherwise keep
	ctx, start := r.Context(), time.Now()
	p := place{lines: &m.held}
	defer func() { p.finish(cs, err != nil) }()

	for inTime, now := true, start; inTime && !cs.allowed(); now = time.Now() {
		c, deadline := cs.tightest(), start.Add(cs.patience())
		if !c.refuses() || c.RetryAfter > deadline.Sub(now) {
			break
		}
		if p.leads(c) {
			err = sleep(ctx, c.RetryAfter, set.replaced)
		} else {
			var joined bool
			if joined, inTime = p.join(ctx, c, deadline); !joined {
				break
			}
			err = ctx.Err()
		}
		if err != nil {
			return nil, err
		}
		if current := m.rules.Load(); current.closed {
			return nil, sluice.ErrClosed
		} else if current != set {
			set, cs = current, m.match(cs[:0], current, r).enforced()
		}
		// Whoever ran out of time in a line has this one try out of turn, since a
		// window may free the quota of many at the very deadline.
		cs.forget()
		if err := m.decide(ctx, cs); err != nil {
			return nil, err
		}
	}
	return cs, nil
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
