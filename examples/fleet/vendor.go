package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// callsPerSecond is the account's limit.
const callsPerSecond = 25

// vendor is a made-up LLM API. It enforces the limits of worker.go with no help from Sluice.
type vendor struct {
	mu      sync.Mutex
	recent  []time.Time // the account's calls in the last second
	running int
	models  map[string]*model
	tally   tally
}

type model struct {
	perSecond, tokens float64 // a bucket that holds a second's worth
	at                time.Time
	leftToday         int
}

// tally is what the vendor has seen since it was last asked.
type tally struct {
	largeChats, smallChats, bulk, refused int
	mostRunning                           int
	longestChatWait                       time.Duration
}

func newVendor() *vendor {
	return &vendor{models: map[string]*model{
		"/large": {perSecond: 5000, leftToday: 15_000},
		"/small": {perSecond: 20_000, leftToday: 1 << 30},
	}}
}

func (v *vendor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	most, _ := strconv.Atoi(r.FormValue("max"))
	tokens := most/2 + rand.IntN(most/2+1)
	if !v.admit(r, tokens) {
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	time.Sleep(100*time.Millisecond + rand.N(200*time.Millisecond))
	v.mu.Lock()
	v.running--
	v.mu.Unlock()
	fmt.Fprintln(w, tokens)
}

func (v *vendor) admit(r *http.Request, tokens int) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	now, m := time.Now(), v.models[r.URL.Path]
	for len(v.recent) > 0 && now.Sub(v.recent[0]) >= time.Second {
		v.recent = v.recent[1:]
	}
	if m == nil || len(v.recent) >= callsPerSecond || v.running >= streams || !m.take(now, tokens) {
		v.tally.refused++
		return false
	}
	v.recent, v.running = append(v.recent, now), v.running+1
	v.tally.add(r, v.running)
	return true
}

func (m *model) take(now time.Time, tokens int) bool {
	m.tokens, m.at = min(m.tokens+now.Sub(m.at).Seconds()*m.perSecond, m.perSecond), now
	if m.tokens < float64(tokens) || m.leftToday < tokens {
		return false
	}
	m.tokens, m.leftToday = m.tokens-float64(tokens), m.leftToday-tokens
	return true
}

func (t *tally) add(r *http.Request, running int) {
	waited, err := time.ParseDuration(r.FormValue("waited"))
	t.mostRunning, t.longestChatWait = max(t.mostRunning, running), max(t.longestChatWait, waited)
	switch {
	case err != nil:
		t.bulk++
	case r.URL.Path == "/large":
		t.largeChats++
	default:
		t.smallChats++
	}
}

// collect returns the tally, and starts a new one.
func (v *vendor) collect() (t tally) {
	v.mu.Lock()
	defer v.mu.Unlock()
	t, v.tally = v.tally, t
	return t
}
