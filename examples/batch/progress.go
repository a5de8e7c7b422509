package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sluice/sluice"
)

// progress keeps a line with the count and the ETA at the foot of a terminal.
type progress struct {
	w           io.Writer // io.Discard unless it is a terminal
	shared      bool      // the items go to the terminal too
	done, total int
	interval    float64 // seconds an item, at the full rate
	start       time.Time
	drawn       time.Time // zero while the line is not showing
}

func newProgress(stdout, stderr io.Writer, total int, rate sluice.Rate) *progress {
	if mode(stderr)&os.ModeCharDevice == 0 {
		stderr = io.Discard
	}
	return &progress{
		w: stderr, shared: mode(stdout)&os.ModeCharDevice != 0,
		total: total, interval: rate.Per.Seconds() / float64(rate.N), start: time.Now(),
	}
}

// advance counts an item, and redraws the line if it is gone or stale.
func (p *progress) advance() {
	p.done++
	if time.Since(p.drawn) < 100*time.Millisecond {
		return
	}
	p.drawn = time.Now()
	// The work may be slower than the rate.
	perItem := max(p.interval, time.Since(p.start).Seconds()/float64(p.done))
	eta := time.Duration(perItem * float64(p.total-p.done) * float64(time.Second))
	fmt.Fprintf(p.w, "\r%d/%d (%.0f%%), ETA %v\x1b[K", p.done, p.total,
		100*float64(p.done)/float64(p.total), eta.Round(time.Second))
}

// makeWay erases the line if an item's output would run into it.
func (p *progress) makeWay() {
	if p.shared {
		p.erase()
	}
}

func (p *progress) erase() {
	fmt.Fprint(p.w, "\r\x1b[K")
	p.drawn = time.Time{}
}

// mode returns the kind of file that w is, or 0.
func mode(w io.Writer) os.FileMode {
	if f, ok := w.(*os.File); ok {
		if info, err := f.Stat(); err == nil {
			return info.Mode()
		}
	}
	return 0
}
