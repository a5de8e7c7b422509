package script

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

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
	var kind string
	if l.Algorithm == reserve.TokenBucket {
		kind = "tb:"
	} else {
		code := [...]string{reserve.FixedWindow: "fw:", reserve.SlidingWindow: "sw:", reserve.SlidingLog: "sl:"}[l.Algorithm]
		kind = code + strconv.FormatInt(int64(l.Rate.Per), 10) + ":"
	}
	if l.Zone != nil {
		kind += "@" + escaped(l.Zone.String()) // an escaped Name has no @
	}
	return prefix + "v1:" + kind + escaped(l.Name) + "{" + fitForTag(l.Key) + "}"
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

// Name is the name in Redis of a count, or of something that is kept beside one.
type Name struct {
	Head   string // up to the hash tag
	Key    string // as it stands in the hash tag
	Beside bool   // it goes on after the hash tag

	algorithm reserve.Algorithm
	per       time.Duration
}

var namePattern = regexp.MustCompile(`(?s)^(v1:(?:tb|(fw|sw|sl):(\d+)):(?:[^:{]+:){0,2})\{([^}]+)\}(.*)`)

// ParseName takes a key in Redis apart. It fails unless that belongs to a count under the prefix.
func ParseName(prefix, name string) (_ Name, ok bool) {
	m := namePattern.FindStringSubmatch(strings.TrimPrefix(name, prefix))
	if m == nil {
		return Name{}, false
	}
	algorithms := map[string]reserve.Algorithm{"": reserve.TokenBucket, "fw": reserve.FixedWindow, "sw": reserve.SlidingWindow, "sl": reserve.SlidingLog}
	per, _ := strconv.ParseInt(m[3], 10, 64) // a bucket has none
	return Name{Head: prefix + m[1], Key: m[4], Beside: m[5] != "", algorithm: algorithms[m[2]], per: time.Duration(per)}, true
}
