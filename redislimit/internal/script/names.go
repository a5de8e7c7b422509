package script

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/reserve"
)

// Counts outlive releases: a change to these names, or to what the keys hold, needs a new version.

const maxPlainKey = 100 // bytes

// Tag returns the end of the name of every key in Redis that belongs to a claim's key. The braces
// make it a hash tag, which puts them all in one slot of a Cluster.
func Tag(key string) string { return "{" + fitForTag(key) + "}" }

func fitForTag(key string) string {
	plain := key != "" && len(key) <= maxPlainKey
	if plain && key[0] != '#' && !strings.Contains(key, "}") {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return "#" + hex.EncodeToString(sum[:16])
}

// countName returns the key in Redis of a limit's count.
func countName(prefix string, l *reserve.Limit) string {
	kind := "tb:"
	if l.Algorithm != reserve.TokenBucket {
		kind = windowCode(l.Algorithm) + ":" + strconv.FormatInt(int64(l.Rate.Per), 10) + ":"
	}
	if l.Zone != nil {
		kind += "@" + escaped(l.Zone.String()) // an escaped Name has no @
	}
	return prefix + "v1:" + kind + escaped(l.Name) + "{" + fitForTag(l.Key) + "}"
}

func windowCode(a reserve.Algorithm) string {
	return [...]string{reserve.FixedWindow: "fw", reserve.SlidingWindow: "sw", reserve.SlidingLog: "sl"}[a]
}

func notesName(count string) string { return count + ":notes" }

func pauseName(prefix string, s reserve.Scope) string {
	return prefix + "v1:pause:" + escaped(s.Name) + Tag(s.Key)
}

// lineName returns where an earlier release kept a key's pause.
func lineName(prefix, key string) string { return prefix + "v1:line:" + Tag(key) }

// routeName returns the key by which a proxy routes every script. Nothing is stored under it.
func routeName(prefix string) string { return prefix + "v1:route" }

func escaped(name string) string {
	if name == "" {
		return ""
	}
	return url.QueryEscape(name) + ":"
}
