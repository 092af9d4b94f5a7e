// Package metrics exports a Guard's statistics to Prometheus.
//
// The collector reads one [middleware.Guard.Stats] snapshot per scrape, so it
// adds nothing to a request. Labels hold the names of pipelines and filters and
// words from fixed lists, never a client's text. The file alerts.yml, beside
// this package, has alert rules for these metrics.
package metrics
