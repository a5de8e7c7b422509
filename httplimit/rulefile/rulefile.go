// Package rulefile reads httplimit rules from a YAML file, and reads them again
// when the file changes.
//
//	exempt:                      # no rule applies to these
//	  - path: GET /healthz
//	  - ip: 10.0.0.0/8
//	rules:
//	  - name: login
//	    match: POST /login       # a ServeMux pattern; default: every request
//	    key: ip                  # ip (default), global, header:NAME, query:NAME, cookie:NAME, or a list
//	    count: [401, 403]        # the statuses that count; default: all
//	    rate: 5/min
//	  - name: free-plan
//	    when: {header:X-Plan: free}
//	    unless: {path: /status}
//	    key: header:X-Api-Key
//	    rate: 10/s
//	    burst: 20
//	    algorithm: token-bucket  # default: this with a burst, else sliding-window
//	    max_wait: 2s             # hold a request this long, rather than refuse it
//	    shadow: true             # count, never refuse
//	  - name: monthly
//	    key: header:X-Api-Key
//	    rate: 10000/month        # a month, or a zone, means a fixed window by the calendar
//	    zone: Europe/Berlin      # default: UTC
//
// Only name and rate are required. docs/rules.md describes every field.
package rulefile

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/check"
)

const (
	maxSize      = 1 << 20
	pollInterval = time.Second
)

// Load reads the rules in a file. An error in its content wraps sluice.ErrInvalid
// and gives the line and the cause. An empty file is one, since it is usually half
// saved: write "rules: []" for no rules. So is a file over 1 MiB.
//
// The exemptions are part of each rule's Match, so they do not reach rules that the
// caller adds.
func Load(path string) ([]httplimit.Rule, error) {
	text, err := read(path)
	if err != nil {
		return nil, err
	}
	return parse(path, text)
}

// Watch passes the file's rules to apply, at once and then within three seconds
// of each change. It blocks until ctx ends, and returns ctx's error.
//
// A file that cannot be read, parsed or applied is reported to onError, once, and
// the rules applied last stay in force. A nil onError logs to [slog.Default].
// That holds for the first reading too, so to refuse to start on a bad file, call
// [Load] first.
//
// Watch reads the file by its path once a second. A notification from the
// operating system would be lost when an editor renames a new file over it, or
// Kubernetes swaps a symlink above it. A change counts once two readings agree,
// because half of a YAML file is often valid YAML.
func Watch(ctx context.Context, path string, apply func([]httplimit.Rule) error, onError func(error)) error {
	if apply == nil {
		return check.Invalid("apply", "nil")
	}
	if onError == nil {
		onError = func(err error) { slog.ErrorContext(ctx, "rules not applied", "error", err) }
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()

	type reading struct{ text, failure string }
	var previous, handled reading
	for first := true; ctx.Err() == nil; first = false {
		text, err := read(path)
		current := reading{text: text}
		if err != nil {
			current.failure = err.Error()
		}
		if first || current == previous && current != handled {
			handled = current
			if err == nil {
				err = parseAndApply(path, text, apply)
			}
			if err != nil {
				onError(err)
			}
		}
		previous = current
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func parseAndApply(path, text string, apply func([]httplimit.Rule) error) error {
	rules, err := parse(path, text)
	if err != nil {
		return err
	}
	if err := apply(rules); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func read(path string) (string, error) {
	// Opening a named pipe would block, where no context can end it.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s: %w", path, check.Invalid("file", "not a regular file"))
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if len(text) > maxSize {
		return "", fmt.Errorf("%s: %w", path, check.Invalid("file", "over 1 MiB"))
	}
	return string(text), err
}
