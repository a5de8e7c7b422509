package promstats_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/promstats"
	"github.com/sluice/sluice/tokenchan"
)

func ExampleNew() {
	bucket, err := tokenchan.New(tokenchan.Config{Rate: sluice.PerHour(1), Burst: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer bucket.Close()

	registry := prometheus.NewRegistry() // serve it with promhttp.HandlerFor
	registry.MustRegister(promstats.New("mail", bucket.Stats))
	for range 5 {
		bucket.Allow()
	}

	families, _ := registry.Gather()
	for _, f := range families {
		if n := f.GetMetric()[0].GetCounter().GetValue(); n > 0 {
			fmt.Println(f.GetName(), n)
		}
	}
	// Output:
	// sluice_admitted_total 2
	// sluice_refused_total 3
}
