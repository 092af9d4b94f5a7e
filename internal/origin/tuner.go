package origin

import (
	"math"
	"time"
)

const (
	minCohort, maxCohort = 25 * time.Millisecond, 500 * time.Millisecond // for how long a cohort takes in calls
	maxTrial             = 2 * time.Second                               // unless that is too few calls
	maxWait              = 5 * time.Second                               // for calls that may never end

	minStep, maxStep = 0.12, 1.0 // by which a trial multiplies or divides the cap, less 1

	congested = 1.5 // the slowdown from which fewer slots might do more
	collapsed = 4   // the slowdown at which the cap is cut without further measuring

	maxNoise = 0.3 // in a result that may cost slots

	calmBeforeRise = 10 * time.Second
)

type phase uint8

const (
	resting  phase = iota // the cap is not in the way
	cutting               // the origin has collapsed, and the cap follows the calls that end
	changing              // the calls in flight have yet to fit a new cap
	measuring
)

// A load describes the gate at one moment.
type load struct {
	running int  // uploads left out
	full    bool // nearly every slot is taken
}

// A ticket is what the tuner notes of a call when it begins.
type ticket struct {
	cohort uint64 // 0 if it is in none
	work   float64
	level  int
}

// A tuner looks for the cap at which the origin does the most useful work.
//
// It acts only while calls fill the gate or time out. It then measures goodput,
// tries another cap, and keeps whichever did better. Latency alone never keeps
// the cap down, and each trial is judged against a fresh measurement, so there
// is nothing to drift. It is not safe for concurrent use.
type tuner struct {
	on           bool
	cap, ceiling int

	phase             phase
	since             time.Time // when the phase, the trial or the reference began
	calmAt            time.Time // when a cap that is out of the way next rises
	cohort, abandoned cohort

	reference sample  // at the accepted cap
	wait      float64 // for how many rounds to keep it

	from   int // the accepted cap, during a trial of another; else 0
	trial  sample
	step   float64
	spread float64 // of the calls in recent cohorts
	down   bool

	// The slowdown that the latest cut from the ceiling did not cure, and the
	// number of such cuts in a row.
	tolerated float64
	futile    int

	slow, timeouts int // among the latest calls, in a row
}

func newTuner(cfg Config) tuner {
	ceiling := orUnlimited(cfg.MaxConcurrent)
	return tuner{on: cfg.Adaptive, cap: ceiling, ceiling: ceiling, step: maxStep, tolerated: 1}
}

// draining reports whether calls from before a cut may still hold more than the cap.
func (t *tuner) draining() bool { return t.phase == cutting || t.phase == changing }

// begin notes a call that has just been admitted.
func (t *tuner) begin(now time.Time, l load, base *baseline) ticket {
	k := ticket{level: l.running}
	if l.full && t.on {
		t.press(now)
	}
	c := &t.cohort
	if t.phase != measuring || c.closed || base.mean == 0 {
		return k
	}
	if c.calls == 0 {
		c.began = now
	}
	k.cohort, k.work = c.id, base.mean
	c.begin(l, base)
	c.running, c.pending, c.starts = c.running+1, c.pending+k.work, c.starts+now.Sub(c.began).Seconds()
	age := now.Sub(c.began)
	c.closed = c.calls >= c.size && age >= minCohort || c.calls >= min(c.size, float64(l.running)) && age >= maxCohort
	return k
}

// end notes how a call ended. It is still part of l.
func (t *tuner) end(now time.Time, l load, base *baseline, k ticket, duration time.Duration, verdict Verdict) {
	if !t.on {
		return
	}
	took, ok := max(duration, time.Microsecond).Seconds(), verdict == Success
	if base.mean == 0 && ok {
		base.mean, base.square = took, took*took
	}
	if k.cohort != 0 && k.cohort == t.abandoned.id {
		t.review(k, took, ok)
	}
	if t.collapsing(l, base, took, verdict) {
		t.phase, t.since, t.from, t.reference = cutting, now, t.cap, sample{}
	}
	switch c := &t.cohort; t.phase {
	case resting:
		if ok && max(k.level, l.running) <= max(min(t.cap, defaultMaxConcurrent)/2, 1) {
			base.add(took)
		}
		t.rest(now)
		if verdict == Timeout {
			t.press(now)
		}
	case cutting:
		t.cut(l, base, took, ok)
		fallthrough
	case changing:
		if l.running <= t.cap+1 {
			t.measure(now)
		}
	case measuring:
		if k.cohort == c.id {
			c.end(took, k.work, ok)
			c.running, c.pending, c.starts = c.running-1, c.pending-k.work, c.starts-(now.Add(-duration).Sub(c.began)).Seconds()
		}
	}
	t.tick(now, l)
}

// tick lets time pass.
func (t *tuner) tick(now time.Time, l load) {
	switch c := &t.cohort; {
	case t.phase == resting:
	case t.draining():
		if now.Sub(t.since) > maxWait { // the calls that are left may be stuck for good
			t.cap = min(t.cap+max(l.running-t.cap, 0)+1, t.ceiling)
			t.measure(now)
		}
	case c.calls == 0:
	case c.running == 0 && (c.closed || c.calls >= c.size && !l.full):
		t.conclude(now, c.sample)
	case c.running > 0 && now.Sub(c.began) > maxWait+maxCohort:
		t.conclude(now, c.atBest(now))
	case t.from != 0 && c.closed:
		// The trial is over if it cannot match the reference any more.
		if s := t.trial.plus(c.atBest(now)); t.hopeless(s) {
			gain := t.gain(s)
			if c.running > c.calls/2 { // for all that is known, latency has not fallen
				gain = -t.change()
			}
			t.abandoned = *c
			t.reject(now, gain)
		}
	}
}

// review takes in a call of an abandoned trial. If that turns out far slower
// than the higher cap was, a stall spoiled it, and it is tried again.
func (t *tuner) review(k ticket, took float64, ok bool) {
	c := &t.abandoned
	c.end(took, k.work, ok)
	if c.running--; c.running == 0 && t.futile > 0 && c.slowdown() > 2*t.tolerated {
		t.wait, t.tolerated = 0, 1
	}
}

func (t *tuner) press(now time.Time) {
	if t.calmAt = now.Add(calmBeforeRise); t.phase == resting {
		t.reference = sample{}
		t.measure(now)
	}
}

// rest lets a cap that has long been out of the way rise, by a quarter each second.
func (t *tuner) rest(now time.Time) {
	if (t.cap < t.ceiling || t.futile > 0) && now.After(t.calmAt) {
		t.calmAt, t.cap = now.Add(time.Second), t.above(t.cap, 0.25)
		t.step, t.wait, t.tolerated, t.futile = maxStep, 0, 1, 0
	}
}

// collapsing reports whether the latest calls have all timed out, or taken far
// longer than usual at a full gate. A cohort would take too long to say so.
func (t *tuner) collapsing(l load, base *baseline, took float64, verdict Verdict) bool {
	t.slow, t.timeouts = t.slow+1, t.timeouts+1
	if verdict != Timeout {
		t.timeouts = 0
		if !(took > collapsed*t.tolerated*base.long()) {
			t.slow = 0
		}
	}
	// A stall explains one slow call in each slot. Where calls take seconds,
	// there is no time to wait for a second.
	enough := l.running + 8
	if took > 2 && t.cap == t.ceiling {
		enough = 8
	}
	return t.from == 0 && t.phase != changing && l.running >= 4 && (l.full && t.slow >= enough || t.timeouts >= 8)
}

// cut lowers the cap by the square root of the slowdown so far, which finds the
// knee of an origin whose latency grows with the square of its load.
func (t *tuner) cut(l load, base *baseline, took float64, ok bool) {
	level := max(l.running, int(t.reference.levels/max(t.reference.calls, 1)))
	t.reference.begin(load{running: level, full: true}, base)
	t.reference.end(took, base.mean, ok)
	t.cap, t.step = max(t.below(level, max(math.Sqrt(min(t.reference.slowdown(), maxSlowdown)), 2)-1), 2), maxStep
}

// measure begins a reference or a trial.
func (t *tuner) measure(now time.Time) {
	t.phase, t.since, t.trial, t.slow, t.timeouts = measuring, now, sample{}, 0, 0
	t.enrol(0)
}

// enrol begins a cohort, as large as all those before it together.
func (t *tuner) enrol(before float64) {
	least := 32
	if t.from != 0 { // a trial that fails should do so soon
		least = 16
	}
	t.cohort = cohort{id: t.cohort.id + 1, size: min(max(before, float64(least)), 4*float64(t.cap))}
}

// conclude takes in a cohort that has ended.
func (t *tuner) conclude(now time.Time, s sample) {
	// One cohort may lack the rare expensive calls, so a wide spread fades slowly.
	t.spread = max(min(s.spread(), 1+2*t.spread), t.spread+(s.spread()-t.spread)*min(s.calls/(30*t.spread*t.spread+1), 1))
	switch {
	case t.from != 0:
		t.trial = t.trial.plus(s)
		t.enrol(t.trial.calls)
		t.judge(now)
	case s.full == 0 && !s.failing():
		t.phase = resting
	case t.reference.calls > 0 && math.Abs(math.Log(s.slowdown()/t.reference.slowdown())) > 0.3+3*t.noise(s):
		// The origin has changed, perhaps in the middle of this cohort.
		t.reference, t.wait, t.step, t.down = sample{}, 0, max(t.step, maxStep/2), s.slowdown() > congested
		t.measure(now)
	default:
		t.reference = t.reference.plus(s)
		t.enrol(t.reference.calls)
		r := t.reference
		if precise := t.spread/math.Sqrt(r.calls) < t.step/10 || now.Sub(t.since) > maxTrial; t.rounds(now) >= t.wait && precise && r.calls >= min(2*r.level(), 32) {
			t.explore(now)
		}
	}
}

// rounds returns the age of the reference, in durations of its calls.
func (t *tuner) rounds(now time.Time) float64 {
	return now.Sub(t.since).Seconds() * t.reference.calls / t.reference.d
}

// explore begins a trial, if one could gain anything.
func (t *tuner) explore(now time.Time) {
	r := t.reference
	level, strained := int(math.Round(r.level())), r.saturated() || r.failing()
	calm := r.known() && r.slowdown() < congested || r.mixed()
	next := t.above(t.cap, t.step)
	switch {
	case !strained:
		t.reference, t.since = sample{}, now
		return
	case t.cap == t.ceiling && (level == 1 || calm && t.rounds(now) < 1000):
		return
	case r.ok == 0 && t.cap > 1:
		next = max(t.below(level, 3), min(t.cap, 2))
	case t.cap == t.ceiling:
		t.step = maxStep
		next = t.below(level, t.step)
	case (t.down || r.failing()) && level > 1:
		next = t.below(level, max(t.step, min(math.Sqrt(r.slowdown())-1, maxStep)/2))
	}
	if next == t.cap {
		t.reference = sample{}
		return
	}
	t.phase, t.since, t.from, t.cap = changing, now, t.cap, next
}

// gain returns the logarithm of the trial's goodput over the reference's. A
// lower cap gets credit for the slots that demand left unused.
func (t *tuner) gain(trial sample) float64 {
	level := trial.level()
	if t.cap < t.from {
		level = max(level, 0.9*float64(t.cap))
	}
	return math.Log(level / trial.slowdown() / (t.reference.level() / t.reference.slowdown()))
}

// noise returns the standard error of the logarithm of s's goodput over the reference's.
func (t *tuner) noise(s sample) float64 {
	return max(t.spread, s.spread()) * math.Sqrt(1/s.calls+1/t.reference.calls)
}

// hopeless reports whether a trial that goes at best like s has lost.
func (t *tuner) hopeless(s sample) bool {
	noise := t.spread * math.Sqrt(1/s.calls+1/t.reference.calls)
	return t.gain(s) < -2*noise && (noise < maxNoise || t.cap < t.from)
}

// judge ends the trial once its result is clear, or it has taken too long.
func (t *tuner) judge(now time.Time) {
	gain, noise, lower := t.gain(t.trial), t.noise(t.trial), t.cap < t.from
	decisive := math.Abs(gain) > 2*noise && (noise < maxNoise || lower == (gain < 0)) || noise < t.change()/20
	quiet := t.trial.known() && t.trial.slowdown() < 1.25
	// Doubt favours the higher cap where rare calls weigh much. The ceiling is
	// left only if latency has clearly fallen.
	margin := noise * max(t.spread-1, 0)
	switch {
	case !lower && t.trial.slowdown() > congested:
		margin = noise / max(2*t.spread-1, 1) // it has to earn the latency that it adds
	case !lower:
		margin = 0
	case t.from == t.ceiling:
		margin = max(margin, 2*noise-t.change())
	}
	switch {
	case t.reference.ok == 0 && lower, quiet && !lower && gain > 0: // there is nothing to lose
	case !decisive && (now.Sub(t.since) < maxTrial || t.trial.calls < 4*t.trial.level()):
		return
	case !(gain >= margin):
		t.reject(now, gain)
		return
	}
	if t.down = lower && !quiet; lower == t.down {
		t.step = min(t.step*2, maxStep)
	}
	t.reference, t.from, t.wait, t.tolerated, t.futile = t.trial, 0, 0, 1, 0
	if t.since = now; t.cap < t.ceiling {
		t.explore(now)
	}
}

// change returns the size of the trial's change to the cap, as a logarithm.
func (t *tuner) change() float64 { return math.Abs(math.Log(float64(t.cap) / t.reference.level())) }

// reject goes back to the accepted cap. Trials cost goodput, so the next one
// is smaller, or comes later.
func (t *tuner) reject(now time.Time, gain float64) {
	t.down, t.wait = t.cap > t.from, 0
	switch {
	case t.from == t.ceiling && t.reference.failing():
	case t.from == t.ceiling:
		t.tolerated, t.futile = max(t.reference.slowdown(), 1), min(t.futile+1, 4)
		t.wait = float64(t.futile) * min(max(-gain*1000, 5), 200)
		// Either the best cap lies between the two, or a stall spoiled the trial.
		if t.change() > 1 && gain > -t.change()/2 || gain < -t.change()-math.Ln2 {
			t.wait = 0
		}
	case t.step <= minStep || max(t.cap-t.from, t.from-t.cap) == 1:
		t.wait = 8 + 48/float64(t.from)
	}
	t.step = max(t.step/2, minStep)
	t.phase, t.since, t.cap, t.from, t.reference = changing, now, t.from, 0, sample{}
}

func (t *tuner) above(n int, step float64) int {
	return int(min(max(math.Round(float64(n)*(1+step)), float64(n+1)), float64(t.ceiling)))
}

func (t *tuner) below(n int, step float64) int {
	return max(min(int(math.Round(float64(n)/(1+step))), n-1), 1)
}
