// Package upload reads the body of a held request ahead of its handler. An HTTP/1
// server notices that a client has hung up only once the body has been read.
package upload

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// The most memory for one body, and for all that share a Budget.
const (
	maxBody = 1 << 20
	maxAll  = 64 << 20
)

// Budget is the memory in which bodies are read ahead.
type Budget struct{ bytes *semaphore.Weighted }

// NewBudget returns a Budget of which nothing is in use.
func NewBudget() Budget { return Budget{semaphore.NewWeighted(maxAll)} }

// Body is a request's body, whose start a goroutine reads. The request waits for
// its turn meanwhile, so a slow sender holds up nobody behind it.
type Body struct {
	io.ReadCloser // the rest
	budget        Budget
	stop          context.CancelFunc
	reading       atomic.Bool // the goroutine may be blocked on the client
	done          chan struct{}
	taken         atomic.Int64 // from the budget

	// These are the goroutine's until done is closed.
	start []byte
	err   error // what ended it; read again, a truncated body would seem whole
}

// ReadAhead replaces r.Body, unless there is no need or no use. Then it returns nil.
// The caller must call [Body.Stop] and [Body.Release].
func (b Budget) ReadAhead(r *http.Request) *Body {
	hidesHangUp := r.ProtoMajor == 1 && r.Body != nil && r.ContentLength != 0
	// A read would send "100 Continue", which tells the client that its turn has come.
	awaitsContinue := r.Header.Get("Expect") != ""
	if !hidesHangUp || awaitsContinue || r.ContentLength > maxBody {
		return nil
	}
	ctx, stop := context.WithCancel(r.Context())
	body := &Body{ReadCloser: r.Body, budget: b, stop: stop, done: make(chan struct{})}
	r.Body = body
	go body.fill(ctx, r.ContentLength)
	return body
}

// fill reads until the body or ctx ends. length is below 0 if it is unknown.
func (b *Body) fill(ctx context.Context, length int64) {
	defer close(b.done)
	for b.err == nil && len(b.start) <= maxBody {
		if len(b.start) == cap(b.start) {
			taken := b.taken.Load()
			size := min(max(2*taken, 4096), maxBody+1) // one more, to see the end
			if length > taken {                        // the length is known, so take it all at once
				size = length + 1
			}
			if b.budget.bytes.Acquire(ctx, size-taken) != nil {
				return
			}
			b.taken.Store(size)
			b.start = append(make([]byte, 0, size), b.start...)
		}
		b.reading.Store(true) // before the look at ctx, so that Release sees any read that Stop was too late for
		if ctx.Err() != nil {
			break
		}
		n, err := b.ReadCloser.Read(b.start[len(b.start):cap(b.start)])
		b.start, b.err = b.start[:len(b.start)+n], err
		b.reading.Store(false)
	}
	b.reading.Store(false)
}

// Read returns what was read ahead, and then the rest.
func (b *Body) Read(p []byte) (int, error) {
	<-b.done
	if len(b.start) > 0 {
		n := copy(p, b.start)
		b.start = b.start[n:]
		if len(b.start) == 0 {
			b.start = nil
			b.free()
		}
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

// Stop begins no further read. It is called before the request is answered. If
// the answer is a refusal and the client may still be sending, its connection is to
// be closed, or net/http would wait for the rest before it answered.
func (b *Body) Stop(w http.ResponseWriter, refused bool) {
	b.stop()
	if refused && !b.readToEnd() {
		w.Header().Set("Connection", "close")
	}
}

func (b *Body) readToEnd() bool {
	select {
	case <-b.done:
		return b.err != nil
	default:
		return false
	}
}

// Release joins the goroutine and frees the memory, once the request is answered.
func (b *Body) Release(w http.ResponseWriter) {
	if b.reading.Load() {
		if w.Header().Get("Connection") == "close" { // a deadline spoils the connection
			_ = http.NewResponseController(w).SetReadDeadline(time.Now())
		}
		_ = b.Close() // as net/http is about to
	}
	<-b.done
	b.free()
}

func (b *Body) free() { b.budget.bytes.Release(b.taken.Swap(0)) }
