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
	for i, source := range goBlocks(readme) {
		name := fmt.Sprintf("snippet%d.go", i)
		if strings.HasPrefix(source, "package ") {
			printed = append(printed, run("run", write(name, source)))
			continue
		}
		test = append(test, write(name, asFile(source)))
	}
	assert.Equal(t, []string{
		"sending north\nsending east\nsending south\nsending west\n",
		"asking to summarize\nasking to translate\nasking to classify\n",
	}, printed)
	assert.Contains(t, run(test...), "fetched 100 <nil>\n")
}

// goBlocks returns a page's blocks of Go.
func goBlocks(page []byte) (blocks []string) {
	for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllSubmatch(page, -1) {
		blocks = append(blocks, string(block[1]))
	}
	return blocks
}

// asFile gives declarations a package clause, and the imports that they use.
func asFile(declarations string) string {
	const module = "github.com/sluice/sluice"
	packages := []string{"bytes", "context", "errors", "fmt", "iter", "log", "net/http", "net/netip", "net/url", "os", "slices", "strings", "time", module}
	for _, name := range []string{"filelimit", "httplimit", "httplimit/rulefile", "meter", "pool", "priority", "quota", "redislimit", "tokenchan"} {
		packages = append(packages, module+"/"+name)
	}
	file := "package main\n"
	for _, pkg := range packages {
		if regexp.MustCompile(`(?m)^(?:[^/"\n]|"[^"\n]*")*\b` + path.Base(pkg) + `\.[A-Z]`).MatchString(declarations) {
			file += fmt.Sprintf("import %q\n", pkg)
		}
	}
	return file + declarations
}

// A recipe is a block that declares whole functions. The other blocks are fragments.
func TestTheManualsRecipesCompile(t *testing.T) {
	t.Chdir(root)
	dir, args := t.TempDir(), []string{"vet"}
	for _, page := range []string{"quota", "transport", "files", "http"} {
		text, err := os.ReadFile("docs/" + page + ".md")
		require.NoError(t, err)
		before := len(args)
		for i, block := range goBlocks(text) {
			if strings.HasPrefix(block, "func ") {
				args = append(args, filepath.Join(dir, fmt.Sprintf("%s%d.go", page, i)))
				require.NoError(t, os.WriteFile(args[len(args)-1], []byte(asFile(block)), 0o600))
			}
		}
		assert.Greater(t, len(args), before, "%s has no recipe", page)
	}
	out, err := exec.Command("go", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestDocsLinkToFilesAndHeadingsThatExist(t *testing.T) {
	t.Chdir(root)
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md", "CHANGELOG.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(string(text), "")
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(?:#([\w-]+))?\)`).FindAllStringSubmatch(prose, -1) {
			target := filepath.Join(filepath.Dir(page), link[1])
			_, err := os.Stat(target)
			if assert.NoError(t, err, page) && link[2] != "" {
				assert.Contains(t, anchors(t, target), link[2], "%s links to %s", page, target)
			}
		}
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*?)\r?$`).FindAllStringSubmatch(string(text), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}
