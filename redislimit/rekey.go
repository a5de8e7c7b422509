package redislimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/redislimit/internal/script"
)

// Rekey moves the counts under a Prefix to other keys, for when a program changes
// how it makes the Key of its claims. It returns how many it moved.
//
// It calls rename, one call at a time, with each key as it stands in Redis: a long
// or odd one is a hash (see docs/redis.md). An empty newKey leaves that key's counts
// alone. Otherwise they are copied with their expiry and, unless keepOld is set,
// deleted. Where newKey has a count already, the one with more in use stays, so
// Rekey is safe to repeat. A charge made while its count moves may be lost.
//
// It needs SCAN, DUMP, PTTL and RESTORE besides the commands of a Store.
func Rekey(ctx context.Context, client redis.UniversalClient, prefix string, rename func(key string) (newKey string, keepOld bool)) (moved int, err error) {
	cfg := Config{Prefix: prefix}
	if err := cfg.validate(client); err != nil {
		return 0, err
	}
	names, err := scan(ctx, client, regexp.MustCompile(`[\\*?\[\]]`).ReplaceAllString(cfg.prefix(), `\$0`)+"v1:*")
	if err != nil {
		return 0, fmt.Errorf("redislimit: listing the keys: %w", err)
	}
	counts := script.NewClient(client, script.Source(), cfg.prefix(), 10*time.Second)
	defer counts.Close()
	for _, name := range names {
		parts, ok := script.ParseName(cfg.prefix(), name)
		if !ok {
			continue
		}
		newKey, keepOld := rename(parts.Key)
		if newKey == "" || script.Tag(newKey) == "{"+parts.Key+"}" {
			continue
		}
		if !parts.Beside {
			copied, err := copyIfFuller(ctx, client, counts, parts, name, parts.Head+script.Tag(newKey))
			if err != nil {
				return moved, err
			} else if copied {
				moved++
			}
		}
		if !keepOld {
			if err := client.Del(ctx, name).Err(); err != nil {
				return moved, fmt.Errorf("redislimit: %w", err)
			}
		}
	}
	return moved, nil
}

// scan lists the keys that match a pattern, on every server.
func scan(ctx context.Context, client redis.UniversalClient, pattern string) (names []string, err error) {
	var mu sync.Mutex
	list := func(ctx context.Context, server redis.Cmdable) error {
		mu.Lock()
		defer mu.Unlock()
		keys := server.Scan(ctx, 0, pattern, 1000).Iterator()
		names = slices.AppendSeq(names, keys.Vals(ctx))
		return keys.Err()
	}
	each := func(ctx context.Context, server *redis.Client) error { return list(ctx, server) }
	switch c := client.(type) {
	case *redis.ClusterClient:
		err = c.ForEachMaster(ctx, each)
	case *redis.Ring:
		err = c.ForEachShard(ctx, each)
	default:
		err = list(ctx, c)
	}
	return names, err
}

// copyIfFuller copies one count over another of the same kind, if it has more in use.
func copyIfFuller(ctx context.Context, client redis.UniversalClient, counts *script.Client, kind script.Name, from, to string) (bool, error) {
	used, err := counts.Used(ctx, kind, from)
	if err != nil {
		return false, err
	}
	usedThere, err := counts.Used(ctx, kind, to)
	if err != nil || used <= usedThere {
		return false, err
	}
	life, value := client.PTTL(ctx, from), client.Dump(ctx, from)
	err = cmp.Or(life.Err(), value.Err())
	if errors.Is(err, redis.Nil) { // it has just expired
		return false, nil
	} else if err == nil {
		err = client.RestoreReplace(ctx, to, max(life.Val(), time.Millisecond), value.Val()).Err()
	}
	if err != nil {
		return false, fmt.Errorf("redislimit: moving a count to %q: %w", to, err)
	}
	return true, nil
}
