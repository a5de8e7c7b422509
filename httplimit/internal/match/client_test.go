package match

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func clientKey(t *testing.T, peer, forwardedFor string) string {
	proxies, err := Trust([]netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::ffff:127.0.0.0/104"), netip.MustParsePrefix("fe80::/10"),
	})
	require.NoError(t, err)
	host, _ := proxies.Host(&http.Request{RemoteAddr: peer, Header: http.Header{"X-Forwarded-For": strings.Split(forwardedFor, "\n")}})
	return string(AppendClientKey(nil, host))
}

var clients = []struct{ peer, forwardedFor, want string }{
	{"192.0.2.1:80", "198.51.100.1", "192.0.2.1"},
	{"192.0.2.1", "", "192.0.2.1"},
	{"[::ffff:192.0.2.1]:80", "", "192.0.2.1"},
	{"[2001:DB8:0:1:a::9%eth0]:80", "", "2001:db8:0:1::/64"},
	{"[64:ff9b::c000:201]:80", "", "192.0.2.1"},
	{"10.0.0.1:80", "64:ff9b::192.0.2.2", "192.0.2.2"},
	{"[64:ff9b::10.0.0.1]:80", "192.0.2.1", "10.0.0.1"},
	{"[64:ff9b:1::c000:201]:80", "", "64:ff9b:1::c000:201"},
	{"pipe", "198.51.100.1", "pipe"},
	{"10.0.0.1:80", "192.0.2.01", "10.0.0.1"},
	{"10.0.0.1:80", "", "10.0.0.1"},
	{"10.0.0.1:80", "198.51.100.1, 192.0.2.1, 10.0.0.2", "192.0.2.1"},
	{"10.0.0.1:80", "198.51.100.1\n192.0.2.1:4711 ,,\n10.0.0.2", "192.0.2.1"},
	{"10.0.0.1:80", "10.0.0.3, 10.0.0.2", "10.0.0.3"},
	{"10.0.0.1:80", "198.51.100.1, unknown, 10.0.0.2", "10.0.0.2"},
	{"10.0.0.1:80", "::ffff:c000:201", "192.0.2.1"},
	{"10.0.0.1:80", "[2001:db8::1]", "2001:db8::/64"},
	{"10.0.0.1:80", "2001:db8::1", "2001:db8::/64"},
	{"[::ffff:10.0.0.1]:80", "192.0.2.1", "192.0.2.1"},
	{"[fe80::1%eth0]:80", "192.0.2.1", "192.0.2.1"},
	{"127.0.0.1:80", "192.0.2.1", "192.0.2.1"},
	{"@", "192.0.2.1", "192.0.2.1"},
}

func TestKey(t *testing.T) {
	for _, c := range clients {
		assert.Equal(t, c.want, clientKey(t, c.peer, c.forwardedFor), "%q", c)
	}
}

func FuzzWhatAClientSendsIsIgnored(f *testing.F) {
	for _, c := range clients {
		f.Add(c.forwardedFor)
	}
	f.Fuzz(func(t *testing.T, forged string) {
		assert.Equal(t, "192.0.2.1", clientKey(t, "192.0.2.1:80", forged))
		assert.Equal(t, "192.0.2.1", clientKey(t, "10.0.0.1:80", forged+", 192.0.2.1"))
		assert.NotEmpty(t, clientKey(t, "10.0.0.1:80", forged))
	})
}

func FuzzSplitAgreesWithNetip(f *testing.F) {
	for s := range strings.FieldsSeq("1.2.3.4 0.10.200.255:80 1.2.3 1.2.3. 1.2.3.4.5 1.2.3.256 1.2.3.04 1.2.3.1000 1..2.3 1.2.3.4x [::1]:80 1::") {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		host, addr := splitAddr(s)
		assert.Equal(t, ParseAddr(host), addr)
		if strings.Count(s, ":") < 2 || !addr.Is4() { // what follows a port is not looked at
			assert.Equal(t, withoutPort(s), host)
		}
	})
}
