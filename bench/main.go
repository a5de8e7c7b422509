// Bench measures the tables of docs/performance.md again, and leaves the page's words as they are.
// With arguments, it measures only those tables:
//
//	go run . costs shared
//
// Each table is the output of the program in the folder of that name.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"time"
)

const page = "../docs/performance.md"

func main() {
	log.SetFlags(0)
	names := os.Args[1:]
	if len(names) == 0 {
		names = []string{"servers", "hidden", "delivered", "jobs", "shared", "costs"}
	}
	for _, name := range names {
		start := time.Now()
		if err := measure(name); err != nil {
			log.Fatalf("%s: %v", name, err)
		}
		log.Printf("Measured %s in %v.", name, time.Since(start).Round(time.Second))
	}
}

// measure runs a program, and puts its table on the page.
func measure(name string) error {
	cmd := exec.Command("go", "run", "./"+name)
	cmd.Stderr = os.Stderr
	table, err := cmd.Output()
	if err != nil {
		return err
	}
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	text, err = replace(text, name, table)
	if err != nil {
		return err
	}
	text, err = replace(text, "machine", []byte(machine()))
	if err != nil {
		return err
	}
	return os.WriteFile(page, text, 0o644)
}

// replace puts content between the comments <!-- name --> and <!-- end -->.
func replace(text []byte, name string, content []byte) ([]byte, error) {
	opening, closing := "<!-- "+name+" -->", "<!-- end -->"
	before, rest, _ := bytes.Cut(text, []byte(opening))
	_, after, found := bytes.Cut(rest, []byte(closing))
	if !found {
		return nil, fmt.Errorf("%s has no %s followed by %s", page, opening, closing)
	}
	return fmt.Appendf(nil, "%s%s\n%s\n%s%s", before, opening, content, closing, after), nil
}

func machine() string {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		processor = string(model[1])
	}
	return fmt.Sprintf("Measured on %d cores (%s, %s) with %s.\n", runtime.NumCPU(), processor, runtime.GOOS, runtime.Version())
}
