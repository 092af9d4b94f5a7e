package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
	"time"
)

// The layout, in pixels: a legend, then a row of two plots for each scenario.
const (
	chartWidth   = 960
	legendHeight = 44
	rowHeight    = 250
	plotTop      = 58 // within its row
	plotLeft     = 64 // within its half
	plotWidth    = 390
	plotHeight   = 140
)

// strokes tell the systems apart by dashes as well as by colour.
var strokes = []string{
	`stroke="#0072b2" stroke-width="2.5"`,
	`stroke="#e69f00" stroke-width="2"`,
	`stroke="#b2182b" stroke-width="1.5" stroke-dasharray="5 3"`,
}

// chart draws origin load and p99 over time as an SVG document.
func chart(reports []report) []byte {
	var c canvas
	height := legendHeight + rowHeight*len(reports)
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="sans-serif" font-size="12" fill="#222">`+"\n", chartWidth, height)
	fmt.Fprintln(&c, `<title>Origin load and p99 latency over time</title><rect width="100%" height="100%" fill="#fff"/>`)
	for i, r := range reports[0].results {
		x := float64(plotLeft + 150*i)
		c.line(x, 22, x+32, 22, strokes[i])
		c.text(x+40, 26, `font-size="14"`, r.system)
	}
	for i, rep := range reports {
		sc, top := rep.scenario, float64(legendHeight+rowHeight*i)
		c.text(16, top+20, `font-size="15" font-weight="bold"`, fmt.Sprintf("%s: %s (%d requests/s)", sc.name, sc.about, sc.rate))
		var loads, p99s [][]float64
		for _, r := range rep.results {
			loads, p99s = append(loads, r.originLoad), append(p99s, r.p99s)
		}
		left := plot{&c, plotLeft, top + plotTop, sc, linearAxis(slices.Max(slices.Concat(loads...)))}
		left.draw("Origin calls per second", loads)
		right := plot{&c, chartWidth/2 + plotLeft, top + plotTop, sc, latencyAxis()}
		right.draw("p99 latency in ms (log scale; requests time out at "+number(milliseconds(requestTimeout))+")", p99s)
	}
	fmt.Fprintln(&c, "</svg>")
	return c.Bytes()
}

// An axis places a value between 0, its bottom, and 1.
type axis struct {
	ticks []float64
	place func(float64) float64
}

// linearAxis runs from zero to at least highest, in up to five round steps.
func linearAxis(highest float64) axis {
	unit := 1.0
	for i := 0; 5*unit < highest; i++ {
		unit *= []float64{2, 2.5, 2}[i%3]
	}
	ticks := []float64{0, unit}
	top := unit
	for ; top < highest; top += unit {
		ticks = append(ticks, top+unit)
	}
	return axis{ticks, func(v float64) float64 { return v / top }}
}

func latencyAxis() axis {
	const floor = 0.1
	ceiling := 1.5 * milliseconds(requestTimeout)
	return axis{[]float64{floor, 1, 10, 100, 1000}, func(v float64) float64 {
		return math.Log(max(v, floor)/floor) / math.Log(ceiling/floor)
	}}
}

type plot struct {
	*canvas
	left, top float64
	scenario  scenario
	axis      axis
}

func (p plot) x(t time.Duration) float64 {
	return p.left + plotWidth*float64(t)/float64(p.scenario.length)
}

func (p plot) y(v float64) float64 { return p.top + plotHeight*(1-p.axis.place(v)) }

func (p plot) draw(title string, series [][]float64) {
	bottom := p.top + plotHeight
	p.text(p.left, p.top-18, `font-weight="bold"`, title)
	for _, v := range p.axis.ticks {
		p.line(p.left, p.y(v), p.left+plotWidth, p.y(v), `stroke="#e2e2e2"`)
		p.text(p.left-8, p.y(v)+4, `text-anchor="end"`, number(v))
	}
	for t := time.Duration(0); t <= p.scenario.length; t += time.Second {
		p.line(p.x(t), bottom, p.x(t), bottom+4, `stroke="#555"`)
		p.text(p.x(t), bottom+17, `text-anchor="middle"`, number(t.Seconds()))
	}
	p.text(p.left+plotWidth/2, bottom+33, `text-anchor="middle" fill="#555"`, "seconds")
	p.line(p.left, p.top, p.left, bottom, `stroke="#555"`)
	p.line(p.left, bottom, p.left+plotWidth, bottom, `stroke="#555"`)

	if p.scenario.expiry > 0 {
		p.event(p.scenario.expiry, "expiry")
	}
	for _, f := range p.scenario.faults {
		p.event(f.at, f.name)
	}
	for i, values := range series {
		fmt.Fprintf(p, `<polyline fill="none" stroke-linejoin="round" %s points="`, strokes[i])
		for j, v := range values {
			fmt.Fprintf(p, "%.1f,%.1f ", p.x(time.Duration(j)*step+step/2), p.y(v))
		}
		fmt.Fprintln(p, `"/>`)
	}
}

func (p plot) event(at time.Duration, name string) {
	p.line(p.x(at), p.top, p.x(at), p.top+plotHeight, `stroke="#777" stroke-dasharray="2 3"`)
	p.text(p.x(at), p.top-4, `text-anchor="middle" font-size="11" fill="#555"`, name)
}

type canvas struct{ bytes.Buffer }

func (c *canvas) line(x1, y1, x2, y2 float64, attributes string) {
	fmt.Fprintf(c, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" %s/>`+"\n", x1, y1, x2, y2, attributes)
}

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}
