package breaker

import (
	"cmp"
	"math"
)

// remembered is how many keys' probes a rotation keeps, at least.
const remembered = 1024

// A rotation keeps probes off the keys and places that have just been tried.
type rotation struct {
	recent, earlier map[uint64]uint64 // by key, the number of its last failed probe
	failures        uint64
	probes          float64
}

func (r *rotation) noteFailure(key uint64) {
	if r.recent == nil || len(r.recent) >= remembered {
		r.recent, r.earlier = map[uint64]uint64{}, r.recent
	}
	r.failures++
	r.recent[key] = r.failures
}

// A Candidate is a message that could be the probe.
type Candidate struct {
	Key      uint64
	Attempts int // spent so far
}

// Choose returns the index of the next probe among candidates in order of arrival.
// It takes the key that was probed longest ago, if ever, and then the message with
// most attempts left. Among equals it takes the newest at first, and then always
// one far from those before, since poison tends to come in a run.
func (r *rotation) Choose(candidates []Candidate) int {
	lastFailure := func(c Candidate) uint64 { return max(r.recent[c.Key], r.earlier[c.Key]) }
	best := []int{0}
	for i := 1; i < len(candidates); i++ {
		c, b := candidates[i], candidates[best[0]]
		switch order := cmp.Or(cmp.Compare(lastFailure(c), lastFailure(b)), cmp.Compare(c.Attempts, b.Attempts)); {
		case order < 0:
			best = append(best[:0], i)
		case order == 0:
			best = append(best, i)
		}
	}
	_, place := math.Modf(r.probes * math.Phi)
	r.probes++
	return best[len(best)-1-int(place*float64(len(best)))]
}
