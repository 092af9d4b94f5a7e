package serve

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/middleware/admin"
	"github.com/breakwater/breakwater/middleware/metrics"
)

// operatorHandler serves the admin page and API, and beside them /metrics, which needs no token.
func operatorHandler(guard *middleware.Guard, config admin.Config) (_ http.Handler, stop func(), _ error) {
	page, err := admin.New(guard, config)
	if err != nil {
		return nil, nil, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(guard), collectors.NewGoCollector())

	mux := http.NewServeMux()
	mux.Handle("/", page)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux, page.Close, nil
}
