package reply

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/sluice/sluice"
)

// Writer stands between a handler and its ResponseWriter. It learns the status,
// and sees to it that the response has one set of X-RateLimit headers.
type Writer struct {
	under    http.ResponseWriter
	headers  headers // empty if the client is told nothing
	status   int     // 0 until it is final
	exposed  bool    // the handler has had the Header, and may have changed it
	informed bool    // a 1xx has gone out, after which a ReverseProxy clears the Header
}

// Watch returns a Writer over w.
func Watch(w http.ResponseWriter) *Writer { return &Writer{under: w} }

// Tell sets the headers of an admitted request.
func (w *Writer) Tell(quota string, d *sluice.Decision) {
	w.headers.fill(quota, d)
	w.headers.set(w.under.Header())
}

// Finish returns the status, once the handler has returned.
func (w *Writer) Finish() int {
	w.commit(http.StatusOK)
	return w.status
}

// commit is called before anything that may send the response's header.
func (w *Writer) commit(status int) {
	if w.status != 0 {
		return
	}
	w.status = status
	if w.exposed {
		w.leaveOneSet()
	}
}

// leaveOneSet chooses between our X-RateLimit headers and the handler's. With less
// remaining, or on a 429, the handler's win.
func (w *Writer) leaveOneSet() {
	if w.headers[limit] == "" {
		return
	}
	h := w.under.Header()
	theirs := w.headers.others(h)
	switch {
	case theirs == headers{} && !w.informed: // ours are there, unless the handler took them off
	case theirs != headers{} && (w.status == http.StatusTooManyRequests || theirs.tighterThan(&w.headers)):
		theirs.replace(h)
	default:
		w.headers.set(h)
	}
}

// ForHandler returns w as a ResponseWriter that is an http.Flusher, and an
// http.Hijacker, only if the one beneath it can do that.
func (w *Writer) ForHandler() http.ResponseWriter {
	_, flushes := w.under.(http.Flusher)
	switch hijacks := canHijack(w.under); {
	case flushes && hijacks:
		return flushHijacker{flusher{plain{w}}}
	case flushes:
		return flusher{plain{w}}
	case hijacks:
		return hijacker{plain{w}}
	}
	return plain{w}
}

// canHijack looks through wrappers, as an http.ResponseController does. Otherwise
// one could hijack the connection without the Writer learning of it.
func canHijack(w http.ResponseWriter) bool {
	if _, ok := w.(http.Hijacker); ok {
		return true
	}
	wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
	return ok && canHijack(wrapper.Unwrap())
}

// Each of these is one pointer, and so goes in an interface with no allocation.
type (
	plain         struct{ w *Writer }
	flusher       struct{ plain }
	hijacker      struct{ plain }
	flushHijacker struct{ flusher }
)

func (f flusher) Flush() { _ = f.FlushError() }

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) { return h.hijack() }

func (h flushHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) { return h.hijack() }

func (p plain) hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(p.w.under).Hijack()
	if err == nil {
		p.w.commit(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (p plain) Unwrap() http.ResponseWriter { return p.w.under }

func (p plain) Header() http.Header {
	p.w.exposed = true
	if p.w.status == http.StatusSwitchingProtocols {
		// A ReverseProxy hijacks, adds the upstream's headers, and then asks for the Header to send it.
		p.w.leaveOneSet()
	}
	return p.w.under.Header()
}

func (p plain) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		p.w.commit(status)
	} else {
		p.w.informed = true
	}
	p.w.under.WriteHeader(status)
}

// body returns the writer beneath, for the response's body.
func (p plain) body() http.ResponseWriter {
	p.w.commit(http.StatusOK)
	return p.w.under
}

func (p plain) Write(b []byte) (int, error) { return p.body().Write(b) }

func (p plain) WriteString(s string) (int, error) { return io.WriteString(p.body(), s) }

func (p plain) FlushError() error { return http.NewResponseController(p.body()).Flush() }

// ReadFrom keeps sendfile. The first bytes go through Write, since a source that
// fails at once has sent no header, and the handler may still choose a status.
func (p plain) ReadFrom(r io.Reader) (n int64, err error) {
	if p.w.status == 0 {
		n, err = io.Copy(struct{ io.Writer }{p}, io.LimitReader(r, sniffed))
		if n < sniffed || err != nil {
			return n, err
		}
	}
	rest, err := io.Copy(p.w.under, r)
	return n + rest, err
}

// sniffed is how much of a body net/http wants in order to guess its type.
const sniffed = 512

func (p plain) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := p.w.under.(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

// CloseNotify is deprecated, but some frameworks assert it without a check.
func (p plain) CloseNotify() <-chan bool {
	if notifier, ok := p.w.under.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}
