package advice

import (
	"net/http"
	"sync/atomic"
	"time"
)

// This file is an optimisation: parseDate could be http.ParseTime. That takes a third of the time that
// reading a response does, and all the responses of one second have the same Date.

type date struct {
	text string
	time time.Time
	err  error
}

var lastDate atomic.Pointer[date] //nolint:gochecknoglobals // it only remembers a pure function's result

func parseDate(text string) (time.Time, error) {
	d := lastDate.Load()
	if d == nil || d.text != text {
		d = &date{text: text}
		d.time, d.err = http.ParseTime(text)
		lastDate.Store(d)
	}
	return d.time, d.err
}
