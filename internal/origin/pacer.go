package origin

import "time"

// A pacer spaces events evenly, and after a lull allows a burst of a tenth of
// a second's worth. The zero pacer allows everything.
type pacer struct {
	interval time.Duration // between events
	slack    time.Duration // how far ahead of its schedule an event may be
	next     time.Time     // the next event's place in the schedule
}

func newPacer(perSecond int) pacer {
	if perSecond == 0 {
		return pacer{}
	}
	interval := time.Second / time.Duration(perSecond)
	burst := max(perSecond/10, 1)
	return pacer{interval: interval, slack: interval * time.Duration(burst-1)}
}

// delay returns how long an event must wait when others are ahead of it.
func (p *pacer) delay(now time.Time, ahead int) time.Duration {
	if p.interval == 0 {
		return 0
	}
	behind := max(p.next.Sub(now), 0)
	return max(behind+time.Duration(ahead)*p.interval-p.slack, 0)
}

// take records an event.
func (p *pacer) take(now time.Time) {
	if p.next.Before(now) {
		p.next = now
	}
	p.next = p.next.Add(p.interval)
}
