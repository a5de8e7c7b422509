package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 256 << 20 // bytes; the rows are held in memory

// A row is one line of the file, as it was written.
type row struct {
	line int
	text string
}

func texts(rows []row) (all []string) {
	for _, r := range rows {
		all = append(all, r.text)
	}
	return all
}

func byLine(a, b row) int { return cmp.Compare(a.line, b.line) }

// load reads all the rows before any is sent, so that a bad file stops nothing halfway.
func load(name string) ([]row, error) {
	if name == "" {
		return builtIn(), nil
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var text strings.Builder
	n, err := io.Copy(&text, io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFile+1))
	switch {
	case err != nil:
		return nil, err
	case n > maxFile:
		return nil, fmt.Errorf("%s is over %d MiB: split it", name, maxFile>>20)
	}

	var rows []row
	line := 0
	for text := range strings.SplitSeq(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text.String()), "\n") {
		line++
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return nil, fmt.Errorf("%s: line %d is not UTF-8 text: save the file as UTF-8", name, line)
		}
		if strings.TrimSpace(text) != "" {
			rows = append(rows, row{line, text})
		}
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("%s has no rows", name)
	}
	if first := strings.TrimSpace(rows[0].text); first == "[" || first == "{" {
		return nil, fmt.Errorf("%s is JSON spread over many lines: write one row a line, as jq -c '.[]' does", name)
	}
	return rows, nil
}

func builtIn() []row {
	rows := make([]row, 400)
	for i := range rows {
		rows[i] = row{i + 1, fmt.Sprintf(`{"ticket": %d, "text": "The parcel has not come."}`, 1001+i)}
	}
	rows[16].text, rows[52].text = `{"ticket": INVALID}`, `{"text": INVALID}`
	return rows
}

// save writes rows to a new file in dir, or failing that to log. It always returns
// an error, which says where they are: the job is not done.
func save(dir string, rows []row, log io.Writer) error {
	var text strings.Builder
	for _, r := range rows {
		text.WriteString(r.text + "\n")
	}
	f, err := os.CreateTemp(dir, "todo-*.txt") // never replaces a file, which might be the input
	if err == nil {
		_, err = f.WriteString(text.String())
		if err = cmp.Or(err, f.Sync(), f.Close()); err == nil {
			return fmt.Errorf("rows left: %d; to finish, run again on %s", len(rows), f.Name())
		}
		_ = os.Remove(f.Name()) // half of the rows would pass for all of them
	}
	fmt.Fprint(log, text.String())
	return fmt.Errorf("rows left: %d; they are printed above, since they could not be saved: %w", len(rows), err)
}
