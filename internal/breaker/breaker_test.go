package breaker

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestWhateverTheCallsDoItProbesSinglyStaysSmallAndNeverSticks(t *testing.T) {
	const threshold, cooldown, slots = 5, time.Second, 16
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		b, now := New(threshold, cooldown, slots), time.Unix(0, 0)
		var running []Pass
		opened := false
		for range 3000 {
			now = now.Add(time.Duration(random.IntN(100)) * time.Millisecond)
			ok, wait := b.Allows(now, len(running))
			if !ok && wait <= 0 && len(running) == 0 {
				t.Fatalf("seed %d: nothing may start, and nothing will change that", seed)
			}
			if ok && len(running) < slots && random.IntN(2) == 0 {
				running = append(running, b.Begin())
				if again, _ := b.Allows(now, len(running)); again && b.State(now) == Open {
					t.Fatalf("seed %d: a second probe may start", seed)
				}
			} else if len(running) > 0 {
				i := random.IntN(len(running))
				switch n := random.IntN(20); n {
				case 0:
					b.Succeeded(now, running[i])
				case 1, 2:
					b.Unused(running[i])
				default:
					b.Failed(now, running[i], Failure{Key: random.Uint64N(1 + seed*seed*seed)})
				}
				running = append(running[:i], running[i+1:]...)
			}
			opened = opened || b.State(now) == Open
			if len(b.streak.byKey) > threshold {
				t.Fatalf("seed %d: the streak has %d keys", seed, len(b.streak.byKey))
			}
		}
		if oneKey := seed == 0; opened == oneKey {
			t.Errorf("seed %d: opened is %v", seed, opened)
		}
	}
}

func TestProbesGetPastARunOfPoisonWhereverItIs(t *testing.T) {
	const n, run = 300, 100
	for start := 0; start <= n-run; start++ {
		var r rotation
		candidates := make([]Candidate, n)
		for probes := 1; ; probes++ {
			if i := r.Choose(candidates); i < start || i >= start+run {
				break
			} else if probes == 2 {
				t.Fatalf("two probes fell in the run from %d", start)
			}
		}
	}
}

func TestAProbeIsOfTheKeyThatWasTriedLongestAgoAndHasMostAttemptsLeft(t *testing.T) {
	var r rotation
	for key := range uint64(10 * remembered) {
		r.noteFailure(key + 10)
	}
	r.noteFailure(1)
	r.noteFailure(2)
	if i := r.Choose([]Candidate{{1, 3}, {1, 2}, {1, 4}, {2, 0}}); i != 1 || len(r.recent)+len(r.earlier) > 2*remembered {
		t.Errorf("chose %d, and remembers %d keys", i, len(r.recent)+len(r.earlier))
	}
}
