package existence

import (
	"maps"
	"slices"
	"time"
)

const (
	// A scan may not see a row that was added just before it began: the
	// transaction is still open, or the scan reads a replica that lags.
	grace = time.Minute

	maxRecent      = 65536
	maxUnconfirmed = 65536
)

// journal remembers the additions that a new table might lack. It needs Filter.mu.
type journal struct {
	recent []recentAddition // anyone's, oldest first

	// Our own that have not come back through the log: hash to sequence.
	unconfirmed map[uint64]uint64
	unrecorded  uint64 // the sequence of the last that found no room there, or 0

	sweptAt  time.Time
	sweptSeq uint64
}

type recentAddition struct {
	hash uint64
	at   time.Time
}

func (j *journal) note(hashes []uint64) {
	now := time.Now()
	for _, hash := range hashes {
		j.recent = append(j.recent, recentAddition{hash, now})
	}
	for len(j.recent) > maxRecent || len(j.recent) > 0 && now.Sub(j.recent[0].at) > grace {
		j.recent = j.recent[1:]
	}
}

// expect records our addition c until confirm sees it.
func (j *journal) expect(c change) {
	if len(j.unconfirmed)+len(c.hashes) > maxUnconfirmed {
		j.unrecorded = c.author.sequence
		return
	}
	for _, hash := range c.hashes {
		j.unconfirmed[hash] = c.author.sequence
	}
}

func (j *journal) confirm(c change) {
	for _, hash := range c.hashes {
		if j.unconfirmed[hash] <= c.author.sequence {
			delete(j.unconfirmed, hash)
		}
	}
}

// awaits reports whether an addition of hash may be on its way to the log.
func (j *journal) awaits(hash uint64) bool { return j.unrecorded != 0 || j.unconfirmed[hash] != 0 }

// sweep stops expecting what the log has lost. It is called while the fleet
// owes nothing, so what was sent before the last sweep has come back or never will.
func (j *journal) sweep(sequence uint64) {
	if time.Since(j.sweptAt) < grace {
		return
	}
	maps.DeleteFunc(j.unconfirmed, func(_, sequence uint64) bool { return sequence <= j.sweptSeq })
	if j.unrecorded <= j.sweptSeq {
		j.unrecorded = 0
	}
	j.sweptAt, j.sweptSeq = time.Now(), sequence
}

// hashes returns every addition that is recent or unconfirmed.
func (j *journal) hashes() []uint64 {
	j.note(nil)
	hashes := slices.Collect(maps.Keys(j.unconfirmed))
	for _, a := range j.recent {
		hashes = append(hashes, a.hash)
	}
	return hashes
}
