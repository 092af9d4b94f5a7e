package admin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/breakwater/breakwater/middleware"
)

// Condition is a way in which a cache fails its origin, or Healthy.
type Condition string

// The conditions.
const (
	// Healthy is none of the three failures.
	Healthy Condition = "healthy"
	// Penetration is requests for many different keys that do not exist.
	Penetration Condition = "penetration"
	// Breakdown is requests piled up behind the load of one key.
	Breakdown Condition = "breakdown"
	// Avalanche is misses across many keys, an open circuit, or Redis being away.
	Avalanche Condition = "avalanche"
)

// Diagnosis says what is happening on one instance. Its sentences are for
// people: their words, and the thresholds behind them, may change.
type Diagnosis struct {
	Condition Condition `json:"condition"`
	// Pipeline is the one worst hit, if the condition is a pipeline's.
	Pipeline string `json:"pipeline,omitempty"`
	// Summary gives the evidence. It may quote a URL, which is a client's text.
	Summary string `json:"summary"`
	// Remedy names the setting that would help, if any is needed.
	Remedy string `json:"remedy,omitempty"`
}

const (
	manyKeys          = 20 // in the window, and
	manyKeysPerSecond = 5
	penetrationShare  = 0.1 // of reads
	avalancheShare    = 0.3
	crowd             = 10 // more waiters than this on one load are a pile
)

// Diagnose compares two snapshots of one Guard, best taken about ten seconds
// apart. Of several failures it names Redis being away, or else the one that
// touches the most requests.
func Diagnose(before, after middleware.Stats) Diagnosis {
	if after.Redis == "down" {
		return Diagnosis{
			Condition: Avalanche,
			Summary:   "Redis is away, so each instance loads for itself whatever its memory lacks.",
			Remedy:    "Bring Redis back; until then, breaker.Config.MaxConcurrent and LoadsPerSecond bound the origin's load.",
		}
	}
	windows := windowsBetween(before, after)
	var findings []finding
	for _, w := range windows {
		for _, symptom := range []func(window) (finding, bool){openCircuit, penetration, avalanche, breakdown} {
			if f, ok := symptom(w); ok {
				f.Pipeline = w.Name
				findings = append(findings, f)
			}
		}
	}
	if len(findings) == 0 {
		return healthy(windows)
	}
	return slices.MaxFunc(findings, func(a, b finding) int { return cmp.Compare(a.requests, b.requests) }).Diagnosis
}

// A finding is a diagnosis, and how many requests it touches.
type finding struct {
	Diagnosis
	requests float64
}

func (w window) many(keys float64) bool {
	return keys >= manyKeys && keys >= manyKeysPerSecond*w.seconds
}

func penetration(w window) (finding, bool) {
	keys := max(w.notFoundKeys, w.missedKeys*w.nullShare)
	d := Diagnosis{
		Condition: Penetration,
		Summary:   fmt.Sprintf("In %.0f s, %s was asked for about %.0f different keys that do not exist", w.seconds, w.Name, keys),
	}
	if w.filtered > w.nullLoads {
		d.Summary += ", and its filter is turning them away."
		d.Remedy = "Policy.MissBudget cuts off the clients that send them."
	} else {
		d.Summary += ", and they are reaching the origin."
		d.Remedy = "Set Policy.Exists to refuse them in memory, or rebuild its filter; Policy.MissBudget cuts off the clients that send them."
	}
	return finding{d, keys}, w.many(keys) && keys >= penetrationShare*w.reads
}

func avalanche(w window) (finding, bool) {
	existing := 1 - w.nullShare
	keys, requests := w.missedKeys*existing, max(w.missedKeys, w.unanswered)*existing
	if w.crowdedLoads >= manyKeys { // piles on many keys are not one key's breakdown
		requests += w.piled()
	}
	return finding{Diagnosis{
		Condition: Avalanche,
		Summary:   fmt.Sprintf("In %.0f s, %s missed about %.0f different keys, and the cache answered %s of its reads.", w.seconds, w.Name, keys, percent(w.cached, w.reads)),
		Remedy:    "Raise Cache.Jitter and set Cache.StaleWhileRevalidate; warm a cold cache, and pace loads with breaker.Config.LoadsPerSecond.",
	}, requests}, !w.Strict && w.many(keys) && requests >= avalancheShare*w.reads
}

func breakdown(w window) (finding, bool) {
	d := Diagnosis{
		Condition: Breakdown,
		Summary:   fmt.Sprintf("More than %d requests at a time waited for one key of %s to load; %.0f waited in %.0f s.", crowd, w.Name, w.waiters, w.seconds),
		Remedy:    "Set Cache.StaleWhileRevalidate, and leave Cache.NoEarlyRefresh off, so that the old entry answers while it reloads.",
	}
	if w.Waiting > crowd {
		d.Summary = fmt.Sprintf("%d requests are waiting for one key of %s to load: %.200q.", w.Waiting, w.Name, w.WaitingOn)
	}
	return finding{d, w.piled()}, !w.Strict && (w.Waiting > crowd || w.crowdedLoads > 0)
}

func openCircuit(w window) (finding, bool) {
	return finding{Diagnosis{
		Condition: Avalanche,
		Summary:   fmt.Sprintf("The origin of %s is failing across many requests, and its circuit is open.", w.Name),
		Remedy:    "Degrade the pipeline while the origin recovers; Cache.StaleIfError and Policy.Fallback keep it answering.",
	}, w.reads - w.cached}, w.Breaker != nil && w.Breaker.Open
}

func healthy(windows []window) Diagnosis {
	var reads, cached, unanswered float64
	d := Diagnosis{Condition: Healthy}
	for _, w := range windows {
		if unanswered += w.unanswered; !w.Strict {
			reads, cached = reads+w.reads-w.filtered, cached+w.cached
		}
		if !w.DegradedUntil.IsZero() {
			d.Remedy = "The degrade switch of " + w.Name + " is on; turn it off once the origin has recovered."
		}
	}
	switch {
	case unanswered > 0:
		d.Summary = fmt.Sprintf("No cache failure shows, but the origin failed or was refused for %.0f of the recent requests.", unanswered)
	case reads > 0:
		d.Summary = fmt.Sprintf("The cache answered %s of %.0f recent reads.", percent(cached, reads), reads)
	default:
		d.Summary = "There have been no recent reads for the cache to answer."
	}
	return d
}

func percent(part, whole float64) string { return fmt.Sprintf("%.0f%%", 100*part/max(whole, 1)) }
