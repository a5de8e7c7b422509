// Package storekey names the counts of the middleware's rules in a Store. Counts
// outlive releases, so a change to these names needs a migration.
//
//	RULE:ip:ADDRESS   a client's address
//	RULE:key:global   everybody
//	RULE:hash:HEX     any other key, which may be a secret
//	:hash:HEX         the same, where the first release's name was not plain
//
// RULE is escaped, so no key that a client chooses can reach another rule's count
// or an address's. HEX is a hash of RULE:key:KEY, the name in the first release.
package storekey

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"strings"

	"github.com/sluice/sluice/httplimit/internal/match"
)

// Global is the key of a rule that counts all requests together.
const Global = "global"

// maxPlain is the longest name that the first release wrote to Redis as it was.
// It wrote a longer one, or one with a "}", as "#HEX". That does not tell the rule,
// so the name to which such a count moves cannot hold the rule either.
const maxPlain = 100

// Rule names the counts of one rule.
type Rule struct{ address, plain, hashed string }

// For returns the names of the rule with this name.
func For(name string) Rule {
	name = url.QueryEscape(name)
	return Rule{name + ":ip:", name + ":key:", name + ":hash:"}
}

// Address names the count of a client.
func (r *Rule) Address(host string) string {
	var room [64]byte
	return string(match.AppendClientKey(append(room[:0], r.address...), host))
}

// Plain names the count of a key, for a Store that neither keeps nor shows names.
func (r *Rule) Plain(key string) string { return r.plain + key }

// Hashed names the count of a key without giving the key away.
func (r *Rule) Hashed(key string) string {
	if key == Global {
		return r.Plain(key)
	}
	var room [128]byte
	plain := append(append(room[:0], r.plain...), key...)
	sum, prefix := sha256.Sum256(plain), r.hashed
	if len(plain) > maxPlain || strings.Contains(key, "}") {
		prefix = ":hash:"
	}
	return string(hex.AppendEncode(append(room[:0], prefix...), sum[:16]))
}

// Upgrade returns the present name of a count that the first release wrote to Redis
// for one of the rules, or "" if the count stays where it is. A count stored as
// "#HEX" may be somebody else's, so it is to be copied rather than moved.
func Upgrade(rules []Rule, stored string) (name string, keepOld bool) {
	if digits, ok := strings.CutPrefix(stored, "#"); ok {
		return ":hash:" + digits, true
	}
	for _, r := range rules {
		if key, ok := strings.CutPrefix(stored, r.plain); ok && key != Global {
			return r.Hashed(key), false
		}
	}
	return "", false
}
