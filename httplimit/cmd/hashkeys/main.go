// Hashkeys moves the counts that the first release of httplimit kept in Redis
// under keys in clear, such as API keys, to the hashed names that it uses now.
//
//	hashkeys -redis redis://127.0.0.1:6379 -rules rules.yaml
//	hashkeys -redis redis://127.0.0.1:6379 -prefix shop: login api
//
// It moves the counts of the rules in the file, or of those named, and leaves all
// else alone. Run it as the new servers start. It is safe to run again, such as
// when the last old server has stopped: of two counts for one key, the fuller stays.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/sluice/sluice/httplimit/cmd/redisurl"
	"github.com/sluice/sluice/httplimit/internal/storekey"
	"github.com/sluice/sluice/httplimit/rulefile"
	"github.com/sluice/sluice/redislimit"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "hashkeys:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("hashkeys", flag.ExitOnError)
	url := flags.String("redis", "", "the `URL` of the Redis: "+redisurl.Usage)
	prefix := flags.String("prefix", "sluice:", "the Prefix of the Store")
	path := flags.String("rules", "", "the rule `file`; or name the rules after the flags")
	_ = flags.Parse(args) // it exits on an error
	if *url == "" || *path == "" && flags.NArg() == 0 {
		return errors.New("want -redis, and either -rules or the names of the rules; see -h")
	}

	var rules []storekey.Rule
	for _, name := range flags.Args() {
		if name == "" || name[0] == '-' {
			return fmt.Errorf("%q is not a rule's name; the flags come first", name)
		}
		rules = append(rules, storekey.For(name))
	}
	if *path != "" {
		loaded, err := rulefile.Load(*path)
		if err != nil {
			return err
		}
		for _, r := range loaded {
			rules = append(rules, storekey.For(r.Name))
		}
	}

	client, err := redisurl.Connect(ctx, *url, func(error) {}) // Rekey says so too
	if err != nil {
		return err
	}
	defer client.Close()
	moved, err := redislimit.Rekey(ctx, client, *prefix, func(stored string) (string, bool) { return storekey.Upgrade(rules, stored) })
	fmt.Fprintf(out, "moved %d counts under %q\n", moved, *prefix)
	return err
}
