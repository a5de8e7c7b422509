package sluice_test

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestReadmeSnippets runs the README's program, compiled together with the
// functions in its other snippets.
func TestReadmeSnippets(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	snippets := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(string(readme), -1)
	require.Greater(t, len(snippets), 1)

	const module = "github.com/sluice/sluice"
	dir, args := t.TempDir(), []string{"run"}
	for i, snippet := range snippets {
		source := snippet[1]
		if !strings.HasPrefix(source, "package ") {
			for _, pkg := range []string{"context", "errors", "net/url", module, module + "/pool", module + "/priority", module + "/tokenchan"} {
				if regexp.MustCompile(`(?m)^[^/\n]*\b` + path.Base(pkg) + `\.[A-Z]`).MatchString(snippet[1]) {
					source = fmt.Sprintf("import %q\n%s", pkg, source)
				}
			}
			source = "package main\n" + source
		}
		file := filepath.Join(dir, fmt.Sprintf("snippet%d.go", i))
		require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
		args = append(args, file)
	}
	out, err := exec.Command("go", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, "sending north\nsending east\nsending south\nsending west\n", string(out))
}

func TestDocsLinkToFilesThatExist(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(string(text), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), link[1]))
			assert.NoError(t, err, page)
		}
	}
}
