package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/quota"
)

// progress reports on a job while it runs, and at its end.
type progress struct {
	total     int // rows
	limits    quota.Limits
	api       *client
	list, log io.Writer

	stats    func() sluice.Stats
	start    time.Time
	failures map[row]error
}

// done may be called for several rows at once. The row is done, printed or not.
func (p *progress) done(r row) { _, _ = io.WriteString(p.list, r.text+"\n") }

// failed must be called for one row at a time.
func (p *progress) failed(r row, err error) { p.failures[r] = err }

func (p *progress) failedRows() []row { return slices.SortedFunc(maps.Keys(p.failures), byLine) }

// follow keeps one line up to date on a terminal, and elsewhere adds a line every two seconds.
// stop ends that, and prints the outcome.
func (p *progress) follow(stats func() sluice.Stats) (stop func()) {
	p.stats, p.start, p.failures = stats, time.Now(), make(map[row]error)
	every, layout, erase := 2*time.Second, "%s\n", ""
	if f, ok := p.log.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			every, layout, erase = time.Second/4, "\x1b[K%s\r", "\x1b[K"
		}
	}
	var wg sync.WaitGroup
	done := make(chan struct{})
	wg.Go(func() {
		for tick := time.Tick(every); ; {
			select {
			case <-tick:
				fmt.Fprintf(p.log, layout, p.line())
			case <-done:
				fmt.Fprint(p.log, erase)
				return
			}
		}
	})
	return func() {
		close(done)
		wg.Wait()
		p.summarize()
	}
}

func (p *progress) line() string {
	s := p.stats()
	ended := s.Completed + s.Failed
	line := fmt.Sprintf("%d of %d rows, %d failed, %d retries", ended, p.total, s.Failed, s.Retried)
	if ended == 0 {
		return line
	}
	// The pace so far may have come from quota that was there at the start. So
	// also ask how long each limit needs for all the rows, and take the longest.
	scale, elapsed := float64(p.total)/float64(ended), time.Since(p.start).Seconds()
	total := elapsed * scale
	for unit, limits := range p.limits {
		for _, l := range limits {
			total = max(total, (p.api.used(unit)*scale-float64(l.Quota()))*l.Rate.Per.Seconds()/float64(l.Rate.N))
		}
	}
	return fmt.Sprintf("%s, ETA %v", line, time.Duration(math.Ceil(total-elapsed))*time.Second)
}

// summarize prints the outcome, with the share used of the tightest limit.
func (p *progress) summarize() {
	s, end := p.stats(), time.Now()
	for _, r := range p.failedRows() {
		fmt.Fprintf(p.log, "Line %d failed for good (%.40q): %v\n", r.line, r.text, p.failures[r])
	}
	share, tightest := -1.0, ""
	for unit, limits := range p.limits {
		for _, l := range limits {
			if used := p.api.used(unit) / allowed(l, p.start, end); used > share {
				share, tightest = used, fmt.Sprintf("%s at %v", unit, l.Rate)
			}
		}
	}
	fmt.Fprintf(p.log, "%d of %d rows done in %v, with %d retries; %d failed.\n",
		s.Completed, p.total, end.Sub(p.start).Round(100*time.Millisecond), s.Retried, s.Failed)
	fmt.Fprintf(p.log, "Quota used: %.0f%% (%s). 429s: %d.\n", 100*share, tightest, p.api.refused.Load())
}

// allowed returns the most that a limit admits between two times.
func allowed(l sluice.Limit, start, end time.Time) float64 {
	per, n := int64(l.Rate.Per), float64(l.Rate.N)
	switch l.Algorithm {
	case sluice.TokenBucket:
		return float64(l.Burst) + n*float64(end.Sub(start))/float64(per)
	case sluice.FixedWindow:
		return n * float64(1+end.UnixNano()/per-start.UnixNano()/per)
	default:
		return n * float64(1+int64(end.Sub(start))/per)
	}
}
