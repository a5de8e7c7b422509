package httplimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/httplimit"
)

var proxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}

func TestAForgedAddressEarnsNothing(t *testing.T) {
	for name, headers := range map[string]string{
		"from a stranger": "Peer: 192.0.2.1:1|X-Forwarded-For: 198.51.100.%d",
		"through a proxy": "Peer: 10.0.0.1:1|X-Forwarded-For: 198.51.100.%d, 192.0.2.1",
		"other ports":     "Peer: 192.0.2.1:%d",
		"one IPv6 subnet": "Peer: [2001:db8::%d]:1",
	} {
		s, admitted := newSite(t, config{TrustedProxies: proxies}, rule{Name: "r", Limit: perMinute(5)}), 0
		for i := range 20 {
			admitted += s.passed(1, strings.Split(fmt.Sprintf(headers, i), "|")...)
		}
		assert.Equal(t, 5, admitted, name)
		assert.Equal(t, 1, s.passed(1, "Peer: 10.0.0.1:1", "X-Forwarded-For: 192.0.2.2"), name)
	}
}

func TestAProxyThatIsNotTrustedIsReportedOnce(t *testing.T) {
	for peer, want := range map[string]int{"10.0.0.1:1": 1, "[::1]:1": 1, "[fd00::1]:1": 1, "@": 1, "192.0.2.1:1": 0} {
		for _, trusted := range [][]netip.Prefix{nil, proxies} {
			told := 0
			s := newSite(t, config{TrustedProxies: trusted, OnError: func(err error) {
				assert.ErrorContains(t, err, "TrustedProxies")
				told++
			}}, rule{Name: "r", Limit: perMinute(9)})
			s.passed(1, "Peer: "+peer)
			assert.Zero(t, told)
			s.passed(3, "Peer: "+peer, "X-Forwarded-For: 192.0.2.7")
			assert.Equal(t, want*(1-len(trusted)), told, peer)
		}
	}
}

func TestClientKeyIsTheDefaultKey(t *testing.T) {
	var keys []string
	s := newSite(t, config{TrustedProxies: proxies}, rule{Name: "r", Limit: perMinute(1), Key: func(r *http.Request) string {
		keys = append(keys, httplimit.ClientKey(r))
		return ""
	}})
	for _, client := range []string{"192.0.2.7", "2001:db8::1", "64:ff9b::c000:208", "64:ff9b::c000:209"} {
		assert.Equal(t, 1, s.passed(1, "Peer: 10.0.0.1:1", "X-Forwarded-For: "+client))
	}
	assert.Equal(t, []string{"192.0.2.7", "2001:db8::/64", "192.0.2.8", "192.0.2.9"}, keys)
}

func TestAMissingKeyFallsBackToTheAddress(t *testing.T) {
	s := newSite(t, config{}, rule{Name: "r", Key: byHeader("Key"), Limit: perMinute(2)})
	assert.Equal(t, 2, s.passed(9, "Key: 192.0.2.1"))
	assert.Equal(t, 2, s.passed(9, "Peer: 192.0.2.1:1"), "a key cannot spend an address's quota")
	assert.Equal(t, 2, s.passed(9, "Peer: 192.0.2.2:1"))
}

func TestAKeyCannotReachAnotherRulesCount(t *testing.T) {
	s := newSite(t, config{},
		rule{Name: "a", Pattern: "/1", Key: byHeader("Key"), Limit: perMinute(1)},
		rule{Name: "a:key:b", Pattern: "/2", Key: byHeader("Key"), Limit: perMinute(1)})
	assert.Equal(t, http.StatusOK, s.serve(request("GET /1", "Key: b:key:c")).Code)
	assert.Equal(t, http.StatusOK, s.serve(request("GET /2", "Key: c")).Code)
}

func TestAnotherSpellingOfThePathIsTheSamePath(t *testing.T) {
	for _, r := range []rule{
		{Name: "pattern", Pattern: "POST /login"},
		{Name: "match", Match: func(r *http.Request) bool { return r.URL.Path == "/login" }},
	} {
		r.Limit, r.Key = perMinute(2), func(r *http.Request) string { return r.URL.Path }
		s := newSite(t, config{}, r)
		for i, path := range []string{"//login", "/login", "/./login", "/a/../login", "/%6cogin", "/a/%2e%2e/login", "/login;x", "/login?x"} {
			assert.Equal(t, i < 2, s.serve(request("POST "+path)).Code == http.StatusOK, "%s %s", r.Name, path)
		}
		assert.Empty(t, s.serve(request("POST /logins")).Header())
	}
}

func TestMatchAlsoSeesThePathAsSent(t *testing.T) {
	s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(1), Match: func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/api/") }})
	assert.Equal(t, http.StatusOK, s.serve(request("GET /api/x")).Code)
	assert.Equal(t, http.StatusTooManyRequests, s.serve(request("GET /api/../x")).Code)
}

func TestRulesSeeTheClientAndTheHandlerSeesWhatWasSent(t *testing.T) {
	s := newSite(t, config{TrustedProxies: proxies}, rule{Name: "r", Limit: perMinute(1), Key: func(r *http.Request) string {
		assert.Equal(t, "192.0.2.7:0 /login", r.RemoteAddr+" "+r.URL.Path)
		return r.FormValue("user")
	}})
	r := httptest.NewRequest(http.MethodPost, "//login", strings.NewReader("user=ann"))
	r.RemoteAddr, r.Header = "10.0.0.1:5", header("X-Forwarded-For: 192.0.2.7", "Content-Type: application/x-www-form-urlencoded")
	var saw string
	s.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		saw = r.RemoteAddr + " " + r.URL.Path + " " + r.FormValue("user")
	})).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, "10.0.0.1:5 //login ann", saw)
}

func TestEveryMatchingPatternIsChargedOnce(t *testing.T) {
	var rules []rule
	for i := range 12 {
		rules = append(rules, rule{Name: fmt.Sprint(i), Pattern: []string{"/a/", "/{x}/b", "/c"}[i%3], Limit: perMinute(2)})
	}
	s := newSite(t, config{}, rules...)
	assert.Equal(t, "1", s.serve(request("GET //a/b")).Header().Get("X-RateLimit-Remaining"))
	for i, r := range rules {
		assert.Equal(t, []uint64{1, 1, 0}[i%3], s.Stats()[r.Name].Admitted, r.Pattern)
	}
}
