package promstats_test

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/promstats"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// metrics is how many a collector exports: one for each field.
var metrics = reflect.TypeFor[sluice.Stats]().NumField()

func sample() sluice.Stats {
	return sluice.Stats{
		Admitted: 1, Refused: 2, Dropped: 3, Completed: 4, Failed: 5, Waiting: 6, Running: 7,
		Waited: 8500 * time.Millisecond, Retried: 9, Rate: 10.5,
	}
}

// scrape returns the samples that Prometheus would read from the registry.
func scrape(reg *prometheus.Registry) (samples []string) {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(reg, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(w.Body.String()) {
		if !strings.HasPrefix(line, "#") {
			samples = append(samples, strings.TrimSpace(line))
		}
	}
	return samples
}

func TestEveryFieldIsExported(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	reg.MustRegister(promstats.New("jobs", sample))
	assert.ElementsMatch(t, []string{
		`sluice_admitted_total{name="jobs",part=""} 1`,
		`sluice_refused_total{name="jobs",part=""} 2`,
		`sluice_dropped_total{name="jobs",part=""} 3`,
		`sluice_completed_total{name="jobs",part=""} 4`,
		`sluice_failed_total{name="jobs",part=""} 5`,
		`sluice_waiting{name="jobs",part=""} 6`,
		`sluice_running{name="jobs",part=""} 7`,
		`sluice_waited_seconds_total{name="jobs",part=""} 8.5`,
		`sluice_retried_total{name="jobs",part=""} 9`,
		`sluice_learned_rate{name="jobs",part=""} 10.5`,
	}, scrape(reg))
}

func TestLinterFindsNothing(t *testing.T) {
	group := promstats.NewGroup("api", func() map[string]sluice.Stats { return map[string]sluice.Stats{"login": sample()} })
	for _, c := range []prometheus.Collector{promstats.New("jobs", sample), group} {
		problems, err := testutil.CollectAndLint(c)
		require.NoError(t, err)
		assert.Empty(t, problems)
		assert.Equal(t, metrics, testutil.CollectAndCount(c))
	}
}

func TestCollectorsShareARegistryAndPartsComeAndGo(t *testing.T) {
	parts := map[string]sluice.Stats{"old": {Refused: 1}}
	reg := prometheus.NewPedanticRegistry()
	reg.MustRegister(promstats.New("a", sample), promstats.New("b", sample),
		promstats.NewGroup("api", func() map[string]sluice.Stats { return parts }))
	assert.Contains(t, scrape(reg), `sluice_refused_total{name="api",part="old"} 1`)

	parts = map[string]sluice.Stats{"new": {Refused: 2}}
	assert.Contains(t, scrape(reg), `sluice_refused_total{name="api",part="new"} 2`)
	assert.Len(t, scrape(reg), 3*metrics)
	assert.Error(t, reg.Register(promstats.New("a", sample)), "the name is taken")
}

func TestNamesStayText(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	reg.MustRegister(promstats.NewGroup("a\"} 1\nb", func() map[string]sluice.Stats {
		return map[string]sluice.Stats{"\xff": {Running: 1}, "\xfe": {Running: 2}}
	}))
	assert.Len(t, scrape(reg), 2*metrics)
	assert.Contains(t, scrape(reg), `sluice_running{name="a\"} 1\nb",part="\"\\xfe\""} 2`)
}

func TestNilStatsCannotBeRegistered(t *testing.T) {
	assert.ErrorIs(t, prometheus.NewRegistry().Register(promstats.New("jobs", nil)), sluice.ErrInvalid)
}
