package main

// A target is a bound on one of Breakwater's figures.
type target struct {
	what        string
	got, atMost float64
}

// met is false for a figure that could not be measured.
func (t target) met() bool { return t.got <= t.atMost }

func avalancheTargets(ours, plain result) []target {
	return []target{
		{"origin peak, calls a second", float64(ours.originPeak), 400},
		{"p99 over cache-aside's", ours.p99 / plain.p99, 0.05},
		{"error rate", ours.errorRate, 0},
	}
}

func breakdownTargets(ours, _ result) []target {
	return []target{
		{"loads per refresh", ours.figure(loadsPerRefresh), 1},
		{"requests that waited", ours.figure(requestsWaited), 0},
	}
}

func penetrationTargets(ours, _ result) []target {
	return []target{{"percent of missing ids at the origin", 100 * ours.figure(missingShare), 0.15}}
}

func outageTargets(ours, _ result) []target {
	return []target{
		{"error rate", ours.errorRate, 0},
		{"p99 of warm keys, outage over healthy", ours.figure(outageP99) / ours.figure(healthyP99), 2},
	}
}

func coldTargets(ours, _ result) []target {
	return []target{
		{"handlers at once", ours.figure(peakConcurrency), poolSize},
		{"p99 of a 503, in ms", ours.figure(refusalP99), 100},
		{"errors other than 503", ours.figure(otherErrors), 0},
	}
}
