package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProxiedResponseHasOneSetOfHeadersTheTighter(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if first, err := strconv.Atoi(r.FormValue("first")); err == nil {
			w.WriteHeader(first)
		}
		if left := r.FormValue("left"); left != "" {
			w.Header().Set("X-RateLimit-Limit", "10")
			w.Header().Set("X-RateLimit-Remaining", left)
		}
		if r.Form.Has("upgrade") {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", "chat")
			w.WriteHeader(http.StatusSwitchingProtocols)
		}
		if r.Form.Has("refuse") {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer upstream.Close()
	target, err := url.Parse(upstream.URL)
	require.NoError(t, err)
	s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(10), Key: func(r *http.Request) string { return r.RequestURI }})
	gateway := httptest.NewServer(s.Wrap(httputil.NewSingleHostReverseProxy(target)))
	defer gateway.Close()

	ours, theirs := [][]string{{"10"}, {"9"}, {"60"}}, [][]string{{"10"}, {"2.0"}, nil}
	for query, want := range map[string][][]string{
		"": ours, "left=500": ours, "left=9": ours, "left=many": ours, "refuse": ours,
		"left=2.0": theirs, "left=50&refuse": {{"10"}, {"50"}, nil},
		"upgrade": ours, "left=500&upgrade": ours, "left=2.0&upgrade": theirs,
	} {
		for _, first := range []string{"", "100", "103"} {
			r, err := http.NewRequest(http.MethodGet, gateway.URL+"?first="+first+"&"+query, nil)
			require.NoError(t, err)
			r.Header = header("Connection: Upgrade", "Upgrade: chat")
			resp, err := gateway.Client().Do(r)
			require.NoError(t, err)
			resp.Body.Close()
			h := resp.Header
			assert.Equal(t, want, [][]string{h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"]}, "%s after %s", query, first)
		}
	}
}

func TestNestedMiddlewaresShowTheTighter(t *testing.T) {
	for _, quotas := range [][2]int{{3, 9}, {9, 3}} {
		outer, inner := newSite(t, config{}, rule{Name: "r", Limit: perMinute(quotas[0])}), newSite(t, config{}, rule{Name: "r", Limit: perMinute(quotas[1])})
		w := outer.handle(request("GET /"), inner.Wrap(http.NotFoundHandler()).ServeHTTP)
		assert.Equal(t, []string{"3", "2", "60", ""}, limitHeaders(w.Result().Header))
	}
}

func TestAHandlerMayTakeTheHeadersOff(t *testing.T) {
	s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(3)})
	assert.Empty(t, s.handle(request("GET /"), func(w http.ResponseWriter, _ *http.Request) { clear(w.Header()) }).Header())
}
