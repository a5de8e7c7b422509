package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxList = 128 << 20 // bytes; the list is held in memory

func builtIn() []string {
	items := make([]string, 100)
	for i := range items {
		items[i] = fmt.Sprintf("customer-%03d@example.com", i+1)
	}
	return items
}

// load reads the whole list before any work, so bad input stops nothing halfway.
func load(name string, stdin io.Reader) ([]string, error) {
	if name == "-" {
		return readList(stdin)
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readList(f)
}

// readList returns the lines that are not blank, without the space around them.
func readList(r io.Reader) ([]string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxList+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxList {
		return nil, fmt.Errorf("the list is over %d MiB: split it", maxList>>20)
	}
	var items []string
	number := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))) {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return nil, fmt.Errorf("line %d is not UTF-8 text: save the list as UTF-8", number)
		}
		if item := strings.TrimFunc(line, isPadding); item != "" {
			items = append(items, item)
		}
	}
	return items, nil
}

func isPadding(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }

// save writes items to a new file and says where. Failing that, it prints them.
func save(name string, items []string, stderr io.Writer) {
	text := strings.Join(items, "\n") + "\n"
	name, err := writeNew(name, text)
	if err != nil {
		fmt.Fprintf(stderr, "Cannot save the %d still to do (%v), so here they are:\n%s", len(items), err, text)
		return
	}
	fmt.Fprintf(stderr, "The %d still to do are in %s: run that file to finish.\n", len(items), name)
}

// writeNew writes to the first free name of todo.txt, todo-2.txt and so on. It
// replaces no file, since that might be the input or all that is left of one.
func writeNew(name, text string) (string, error) {
	ext := filepath.Ext(name)
	stem := strings.TrimSuffix(name, ext)
	for n := 2; ; n++ {
		f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			name = fmt.Sprintf("%s-%d%s", stem, n, ext)
			continue
		}
		if err != nil {
			return "", err
		}
		_, err = f.WriteString(text)
		err = cmp.Or(err, f.Sync(), f.Close())
		if err != nil {
			_ = os.Remove(name) // half a list would pass for a whole one
		}
		return name, err
	}
}
