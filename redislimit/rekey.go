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

	"github.com/sluice/sluice/redislimit/internal/link"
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
	l := link.New(client, script.Source(), 10*time.Second)
	defer l.Close()
	for _, name := range names {
		id, receipt, ok := script.Parse(cfg.prefix(), name)
		if !ok {
			continue
		}
		newKey, keepOld := rename(id.Key)
		id = id.WithKey(newKey)
		if newKey == "" || id.Name(cfg.prefix()) == name {
			continue
		}
		if !receipt {
			copied, err := copyIfFuller(ctx, client, l, id, name, id.Name(cfg.prefix()))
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

// copyIfFuller copies one count of id's kind over another, if it has more in use.
func copyIfFuller(ctx context.Context, client redis.UniversalClient, l *link.Link, id script.CountID, from, to string) (bool, error) {
	looks := []*link.Request{script.Look(from, id), script.Look(to, id)}
	if err := cmp.Or(l.CallAll(ctx, looks)...); err != nil || script.Used(looks[0]) <= script.Used(looks[1]) {
		return false, err
	}
	life, value := client.PTTL(ctx, from), client.Dump(ctx, from)
	err := cmp.Or(life.Err(), value.Err())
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
