package systemtest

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

// root is the top folder of the module.
const root = "../.."

// readmeCrawl is a program for the README's functions. It crawls a live host that links to a dead one.
const readmeCrawl = `package main

import ("context"; "errors"; "fmt"; "net/url"; "testing"; "testing/synctest")

func TestCrawl(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fetched := 0
		err := crawl(context.Background(), &url.URL{Host: "live"}, func(_ context.Context, page *url.URL) ([]*url.URL, error) {
			if page.Host == "dead" {
				return nil, errors.New("no route to host")
			}
			if fetched++; fetched == 100 {
				return nil, nil
			}
			return []*url.URL{{Host: "live"}, {Host: "dead"}}, nil
		})
		fmt.Println("fetched", fetched, err)
	})
}
`

// TestReadmeSnippets runs each of the README's programs, and its functions together.
func TestReadmeSnippets(t *testing.T) {
	t.Chdir(root)
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	const module = "github.com/sluice/sluice"
	imports := []string{"context", "errors", "iter", "log", "net/http", "net/url", "time", module, module + "/pool", module + "/priority", module + "/tokenchan"}

	dir := t.TempDir()
	write := func(name, source string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600))
		return filepath.Join(dir, name)
	}
	run := func(args ...string) string {
		out, err := exec.Command("go", args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	var printed []string
	test := []string{"test", "-v", "-vet=off", write("crawl_test.go", readmeCrawl)}
	for i, snippet := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(string(readme), -1) {
		name, source := fmt.Sprintf("snippet%d.go", i), snippet[1]
		if strings.HasPrefix(source, "package ") {
			printed = append(printed, run("run", write(name, source)))
			continue
		}
		for _, pkg := range imports {
			if regexp.MustCompile(`(?m)^[^/\n]*\b` + path.Base(pkg) + `\.[A-Z]`).MatchString(snippet[1]) {
				source = fmt.Sprintf("import %q\n%s", pkg, source)
			}
		}
		test = append(test, write(name, "package main\n"+source))
	}
	assert.Equal(t, []string{
		"sending north\nsending east\nsending south\nsending west\n",
		"asking to summarize\nasking to translate\nasking to classify\n",
	}, printed)
	assert.Contains(t, run(test...), "fetched 100 <nil>\n")
}

func TestDocsLinkToFilesThatExist(t *testing.T) {
	t.Chdir(root)
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md", "CHANGELOG.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(string(text), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), link[1]))
			assert.NoError(t, err, page)
		}
	}
}
