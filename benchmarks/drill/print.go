package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"text/tabwriter"
)

// row is one element of the JSON array.
type row struct {
	Scenario      string  `json:"scenario"`
	System        string  `json:"system"`
	OriginPeakQPS int     `json:"origin_peak_qps"`
	OriginCalls   int     `json:"origin_calls"`
	P99           float64 `json:"p99_ms"`
	ErrorRate     float64 `json:"error_rate"`
	StaleAnswers  int     `json:"stale_answers"`
	// Figures has null where there was nothing to measure.
	Figures map[string]*float64 `json:"figures"`
}

func writeJSON(w io.Writer, reports []report) error {
	var rows []row
	for _, rep := range reports {
		for _, r := range rep.results {
			figures := map[string]*float64{}
			for _, f := range r.figures {
				if figures[f.name] = &f.value; math.IsNaN(f.value) {
					figures[f.name] = nil
				}
			}
			rows = append(rows, row{rep.scenario.name, r.system, r.originPeak, r.originCalls, r.p99, r.errorRate, r.stale, figures})
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(rows)
}

func writeTable(out io.Writer, reports []report, s scale) error {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, rep := range reports {
		sc := rep.scenario
		fmt.Fprintf(w, "\n%s: %s (%d requests/s for %v)\n\n", sc.name, sc.about, sc.rate, sc.length)
		line := func(name string, cell func(result) string) {
			fmt.Fprint(w, "  ", name)
			for _, r := range rep.results {
				fmt.Fprint(w, "\t", cell(r))
			}
			fmt.Fprintln(w)
		}
		line("", func(r result) string { return r.system })
		line("origin_peak_qps", func(r result) string { return strconv.Itoa(r.originPeak) })
		line("origin_calls", func(r result) string { return strconv.Itoa(r.originCalls) })
		line("p99_ms", func(r result) string { return number(r.p99) })
		line("error_rate", func(r result) string { return number(r.errorRate) })
		line("errors never sent", func(r result) string { return strconv.Itoa(r.overflow) })
		line("stale_answers", func(r result) string { return strconv.Itoa(r.stale) })
		for _, f := range rep.results[0].figures {
			line(f.name, func(r result) string { return number(r.figure(f.name)) })
		}

		fmt.Fprintf(w, "\n  target for %s\tat most\tmeasured\n", ourName)
		for _, t := range rep.targets() {
			fmt.Fprintf(w, "  %s\t%s\t%s\t%s\n", t.what, number(t.atMost), number(t.got), verdict(t))
		}
	}
	if s < 1 {
		fmt.Fprintf(w, "\nThis run was scaled to %v. The targets are meant for the full load.\n", s)
	}
	return w.Flush()
}

func verdict(t target) string {
	switch {
	case math.IsNaN(t.got):
		return "not measured"
	case t.met():
		return "met"
	}
	return "MISSED"
}

// number gives three significant digits, or a large number whole.
func number(v float64) string {
	switch {
	case math.IsNaN(v):
		return "-"
	case v >= 100:
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
