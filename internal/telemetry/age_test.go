package telemetry

import (
	"testing"
	"time"

	"github.com/ferry/ferry/adapters"
)

func TestAgeIsNotOverstatedWhileMessagesMove(t *testing.T) {
	const unknown = -1
	at := func(seconds int64) time.Time { return time.Unix(1000+seconds, 0) }
	type step struct{ now, looked, messages, finished, want int64 }
	for name, tt := range map[string]struct {
		oldest *time.Time
		steps  []step
	}{
		"this process finishes some": {nil, []step{{0, 0, 5, 0, 0}, {20, 20, 5, 0, 20}, {40, 40, 9, 1, 0}, {60, 60, 9, 1, 20}}},
		"another member does":        {nil, []step{{0, 0, 5, 0, 0}, {20, 20, 4, 0, 0}, {40, 40, 4, 0, 20}}},
		"the backlog empties":        {nil, []step{{0, 0, 5, 0, 0}, {20, 20, 0, 0, 0}, {40, 40, 5, 0, 0}}},
		"only the gauge fails":       {nil, []step{{0, 0, 5, 0, 0}, {20, 20, unknown, 0, unknown}}},
		"the oldest may be finished": {new(at(-30)), []step{{0, 0, 5, 0, 30}, {4, 0, 5, 0, 34}, {8, 0, 5, 1, 30}}},
		"the broker's clock is fast": {new(at(30)), []step{{0, 0, 5, 0, 0}}},
	} {
		var a ager
		for _, s := range tt.steps {
			seen := sighting{now: at(s.now), finished: s.finished}
			if s.messages != unknown {
				seen.backlog, seen.lookedAt = adapters.Backlog{Messages: &s.messages, Oldest: tt.oldest}, at(s.looked)
			}
			if age, known := a.age(seen); known != (s.want != unknown) || known && age != time.Duration(s.want)*time.Second {
				t.Errorf("%s: %+v gave %s, %v", name, s, age, known)
			}
		}
	}
}
