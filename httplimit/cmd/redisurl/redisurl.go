// Package redisurl connects to the Redis, Cluster or Sentinels that a URL names.
// The hashkeys command and the gateway example read their -redis flag with it.
package redisurl

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"
)

// Usage describes the URLs, for a flag's help.
const Usage = "redis://[:PASSWORD@]HOST:PORT; add ?addr=HOST:PORT for a Cluster, or ?master_name=NAME for Sentinels"

// Connect returns a client, which the caller must close. It fails if the URL is bad
// or Redis refuses it. If Redis cannot be reached, which may pass, it tells warn.
func Connect(ctx context.Context, rawURL string, warn func(error)) (redis.UniversalClient, error) {
	client, err := open(rawURL)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	switch err := client.Ping(ctx).Err(); {
	case errors.Is(err, redis.Nil):
		return nil, errors.Join(errors.New("the Sentinels know no master of that master_name"), client.Close())
	case redis.IsAuthError(err), redis.HasErrorPrefix(err, "AUTH"), redis.HasErrorPrefix(err, "DB index"),
		redis.HasErrorPrefix(err, "This instance has cluster support disabled"):
		return nil, errors.Join(fmt.Errorf("redis refuses the connection: %w", err), client.Close())
	case err != nil && !redis.IsPermissionError(err): // an ACL need not allow PING
		warn(fmt.Errorf("cannot reach redis: %w", err))
		return client, nil
	}
	// One node of a Cluster would answer most calls with MOVED.
	if node, plain := client.(*redis.Client); plain && len(node.ClusterSlots(ctx).Val()) > 1 { //nolint:staticcheck // a ClusterClient needs this command too
		_ = node.Close()
		return cluster(rawURL)
	}
	return client, nil
}

func open(rawURL string) (redis.UniversalClient, error) {
	u, err := url.Parse(rawURL)
	switch {
	case err != nil: // its text would show the password
		return nil, errors.New("cannot read the URL of redis: want " + Usage)
	case u.Query().Has("master_name"):
		options, err := redis.ParseFailoverURL(rawURL)
		if err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(options), nil
	case u.Query().Has("addr"):
		return cluster(rawURL)
	}
	options, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}

func cluster(rawURL string) (redis.UniversalClient, error) {
	options, err := redis.ParseClusterURL(rawURL)
	if err != nil {
		return nil, err
	}
	return redis.NewClusterClient(options), nil
}
