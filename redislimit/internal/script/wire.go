package script

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/calendar"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/link"
)

// The largest settings that Lua's doubles count exactly.
const (
	MaxCount = 1_000_000_000_000_000
	maxPer   = 100 * 365 * 24 * time.Hour
)

// Check returns an error if a request has a limit that is too large for Redis.
func Check(req *reserve.Request) error {
	for i := range req.Limits {
		switch l := &req.Limits[i]; {
		case req.Reset: // which needs only the count's name
		case l.Algorithm == reserve.TokenBucket && l.Quota > MaxCount:
			return check.Invalid("Burst", fmt.Sprintf("%d, want at most 10^15 on Redis", l.Quota))
		case int64(l.Rate.N) > MaxCount || l.Rate.Per > maxPer:
			return check.Invalid("Rate", sluice.Rate(l.Rate).String()+", want at most 10^15 in at most 100 years on Redis")
		}
	}
	return nil
}

// wireRequest is a reserve.Request as the script reads it. Times are in microseconds.
//
// Its keys are the count of each limit, then with Notes the notes of each, and then a pause for
// each of the Levels.
type wireRequest struct {
	Limits      []wireLimit      `json:"limits"`
	Corrections []wireCorrection `json:"corrections,omitempty"`
	Calls       []wireCall       `json:"calls,omitempty"`
	MaxWait     int64            `json:"maxWait"`
	Delay       int64            `json:"delay,omitempty"` // no call starts sooner. See apart.go
	Waiter      *wireWaiter      `json:"waiter,omitempty"`
	Pause       int64            `json:"pause,omitempty"`
	Peek        bool             `json:"peek,omitempty"`
	Reset       bool             `json:"reset,omitempty"`

	Notes  bool  `json:"notes,omitempty"`
	Levels []int `json:"levels,omitempty"` // the index among the Scopes of each pause
	Line   int   `json:"line,omitempty"`   // which pause, from 1, is that of an earlier release
}

type wireLimit struct {
	Kind   reserve.Algorithm `json:"kind"`
	Rate   int64             `json:"rate"` // tokens in each Per
	Per    int64             `json:"per"`
	Quota  int64             `json:"quota"`
	Keep   int64             `json:"keep"`
	Margin int64             `json:"margin"`
	Level  int               `json:"level"`
	Edges  []int64           `json:"edges,omitempty"` // where a calendar's periods begin
}

type wireCorrection struct {
	Limit int   `json:"limit"`
	Start int64 `json:"start"`
	N     int64 `json:"n"`
	Shift int64 `json:"shift,omitempty"`
}

type wireCall struct {
	Cost   []int64 `json:"cost"`
	Times  int     `json:"times"`
	Urgent bool    `json:"urgent,omitempty"`
}

type wireWaiter struct {
	ID     uint32 `json:"id"`
	Tier   int    `json:"tier"`
	Ticket int64  `json:"ticket,omitempty"`
	Lease  int64  `json:"lease"`
}

// options are the ways in which a request can be sent other than as it stands.
type options struct {
	countsOnly bool // with no notes or pauses
	delay      time.Duration
}

// encode returns a request as package link carries it.
func encode(prefix string, req *reserve.Request, o options) *link.Request {
	w := wireRequest{
		Limits:  make([]wireLimit, len(req.Limits)),
		MaxWait: min(req.MaxWait, maxPer).Microseconds(),
		Delay:   roundUp(o.delay),
		Pause:   roundUp(req.Waiter.Pause),
		Peek:    req.Peek,
		Reset:   req.Reset,
	}
	r := new(link.Request)
	for i := range req.Limits {
		w.Limits[i] = encodeLimit(&req.Limits[i])
		r.Keys = append(r.Keys, countName(prefix, &req.Limits[i]))
	}
	for _, c := range req.Corrections {
		shift := roundUp(req.Limits[c.Limit].Margin+c.Shift) - w.Limits[c.Limit].Margin // rounded as the charge's was
		w.Corrections = append(w.Corrections, wireCorrection{c.Limit, c.Start.Microseconds(), bounded(c.N), shift})
	}
	for _, c := range req.Calls {
		cost := make([]int64, len(req.Limits))
		for i, n := range c.Cost {
			cost[i] = bounded(n)
		}
		w.Calls = append(w.Calls, wireCall{cost, c.Times, c.Urgent})
	}
	if waiter := &req.Waiter; waiter.ID != 0 {
		w.Waiter = &wireWaiter{waiter.ID, waiter.Tier, max(waiter.Ticket.Microseconds(), 0), roundUp(waiter.Lease)}
	}
	if !o.countsOnly {
		r.Keys = w.addSideKeys(r.Keys, prefix, req)
	}
	r.Args, _ = json.Marshal(&w) // numbers cannot fail
	return r
}

// addSideKeys appends the keys of the notes and pauses to those of the counts.
func (w *wireRequest) addSideKeys(counts []string, prefix string, req *reserve.Request) []string {
	keys := counts
	w.Notes = !req.Plain()
	if w.Notes {
		for _, count := range counts {
			keys = append(keys, notesName(count))
		}
	}
	scopes := req.Waiter.Scopes
	for level, scope := range scopes {
		keys, w.Levels = append(keys, pauseName(prefix, scope)), append(w.Levels, level)
	}
	if root := slices.IndexFunc(scopes, func(s reserve.Scope) bool { return s.Name == "" }); root >= 0 {
		keys, w.Levels = append(keys, lineName(prefix, scopes[root].Key)), append(w.Levels, root)
		w.Line = len(w.Levels)
	}
	return keys
}

func encodeLimit(l *reserve.Limit) wireLimit {
	w := wireLimit{Kind: l.Algorithm, Quota: l.Quota, Keep: bounded(l.Keep), Margin: roundUp(l.Margin), Level: l.Level}
	w.Rate, w.Per = terms(l)
	if l.Zone != nil {
		w.Edges = edges(l)
	}
	return w
}

// terms returns a limit's rate as so many tokens in so many microseconds. The period is rounded up,
// unless it is a bucket's whose rate can be scaled exactly.
func terms(l *reserve.Limit) (rate, per int64) {
	const micro = int64(time.Microsecond)
	rate, per = int64(l.Rate.N), int64(l.Rate.Per)
	scalable := per <= MaxCount && rate <= MaxCount/micro
	if l.Algorithm == reserve.TokenBucket && per%micro != 0 && scalable {
		return rate * micro, per
	}
	return rate, roundUp(l.Rate.Per)
}

// edges returns where a calendar's periods begin, for two periods on each side of the present.
// That is enough unless this clock and the server's differ by a whole period.
func edges(l *reserve.Limit) []int64 {
	edges := make([]int64, 5)
	at := time.Duration(time.Now().UnixNano()) - 2*l.Rate.Per
	for i := range edges {
		at = calendar.Next(l.Zone, l.Rate.Per, at)
		edges[i] = at.Microseconds()
	}
	return edges
}

// bounded keeps a number of tokens exact in Lua, and still above any quota if it was.
func bounded(n int64) int64 { return min(max(n, -2*MaxCount), 2*MaxCount) }

func roundUp(d time.Duration) int64 {
	return (min(max(d, 0), maxPer) + time.Microsecond - 1).Microseconds()
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

// decode fills in the reply to an answered request.
//
// The script's reply has for each limit the tokens in use, its Wait and its Reset. Then come
// Paused, Behind, and pairs of a start and how many calls have it.
func decode(req *reserve.Request, r *link.Request, reply *reserve.Reply) {
	*reply = reserve.Reply{Now: micros(r.Now), Starts: reply.Starts[:0], Counts: reply.Counts[:0]}
	numbers := r.Reply
	for i := range req.Limits {
		remaining := max(req.Limits[i].Quota-numbers[0], 0)
		reply.Counts = append(reply.Counts, reserve.Count{Remaining: remaining, Wait: micros(numbers[1]), Reset: micros(numbers[2])})
		numbers = numbers[3:]
	}
	reply.Paused, reply.Behind = micros(numbers[0]), numbers[1] == 1
	for run := range slices.Chunk(numbers[2:], 2) {
		for range run[1] {
			reply.Starts = append(reply.Starts, micros(run[0]))
		}
	}
}
