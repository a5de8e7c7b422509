package client

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzSplitAgreesWithNetip(f *testing.F) {
	for s := range strings.FieldsSeq("1.2.3.4 0.10.200.255:80 1.2.3 1.2.3. 1.2.3.4.5 1.2.3.256 1.2.3.04 1.2.3.1000 1..2.3 1.2.3.4x [::1]:80 1::") {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		host, addr := split(s)
		assert.Equal(t, Parse(host), addr)
		if strings.Count(s, ":") < 2 || !addr.Is4() { // what follows a port is not looked at
			assert.Equal(t, withoutPort(s), host)
		}
	})
}
