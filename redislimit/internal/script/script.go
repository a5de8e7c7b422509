// Package script is the Store's one operation on Redis.
//
// A [Client] turns a reserve.Request into keys (names.go) and JSON (wire.go), and has package
// link carry them to the Lua in lua/, which mirrors limit.Reserve. Where one script cannot reach
// all the counts, it takes them one by one (apart.go). A plain Take has a short cut (fasttake.go).
package script

import (
	"embed"
	"strings"
)

//go:embed lua
var lua embed.FS

// Source returns the script.
func Source() string {
	var source strings.Builder
	for name := range strings.FieldsSeq("prelude fastbucket values bucket window log keys fasttake notes account reserve main") {
		text, _ := lua.ReadFile("lua/" + name + ".lua") // it is embedded
		source.Write(text)
	}
	return source.String()
}
