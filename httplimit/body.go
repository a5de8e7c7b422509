package httplimit

import (
	"bytes"
	"context"
	"io"
	"net/http"
)

// peekSize is how much of a body Refused sees, and the most that is read to keep a connection.
const peekSize = 4 << 10

// peek returns the start of resp's body, and leaves the whole for the caller to read.
func peek(resp *http.Response) []byte {
	if resp.Body == nil {
		return nil
	}
	head, err := io.ReadAll(io.LimitReader(resp.Body, peekSize))
	var rest io.Reader = resp.Body
	if err != nil {
		rest = failingReader{err}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(bytes.Clone(head)), rest), resp.Body}
	return head
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }

// discard reads a body that is known to be short, so that its connection can be
// used again.
func discard(resp *http.Response) {
	if resp.Body == nil {
		return
	}
	if resp.ContentLength > 0 && resp.ContentLength <= peekSize {
		_, _ = io.Copy(io.Discard, resp.Body)
	}
	resp.Body.Close()
}

// whenDone calls release, perhaps more than once, when resp's body has been closed, read to its
// end or has failed, or ctx has ended.
func whenDone(ctx context.Context, resp *http.Response, release func()) {
	stop := context.AfterFunc(ctx, release)
	body := &watchedBody{resp.Body, func() { stop(); release() }}
	if w, upgraded := resp.Body.(io.Writer); upgraded { // as for a WebSocket
		resp.Body = struct {
			*watchedBody
			io.Writer
		}{body, w}
	} else {
		resp.Body = body
	}
}

type watchedBody struct {
	io.ReadCloser
	done func()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.done()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}
