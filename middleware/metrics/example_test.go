package metrics_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/middleware/metrics"
)

func ExampleNewCollector() {
	guard, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()
	mux := http.NewServeMux()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(guard))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(w.Body.String()) {
		if strings.HasPrefix(line, "breakwater_pending") {
			fmt.Print(line)
		}
	}
	// Output: breakwater_pending_invalidations 0
}
