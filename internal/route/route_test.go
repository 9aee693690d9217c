package route

import (
	"strings"
	"testing"
	"time"

	"github.com/ferry/ferry/config"
)

func TestDefaultScheduleCostsOneHopAndNoStepIsLate(t *testing.T) {
	var s config.Subscription
	for _, step := range Steps(s) {
		for _, delay := range []time.Duration{step - 100*time.Millisecond, step + step/10} {
			if got := Fit(s, delay); got != step {
				t.Errorf("%s goes through %s, want %s", delay, got, step)
			}
		}
	}
	for delay := time.Millisecond; delay < 48*time.Hour; delay += delay / 50 {
		if late := Fit(s, delay) - delay; late > max(time.Second, delay/5)/4 {
			t.Fatalf("%s would be late by %s", delay, late)
		}
	}
}

func TestNamesStayAsUsersHaveThem(t *testing.T) {
	s := config.Subscription{Group: "g"}
	names := []string{Replay(s), DeadLetters(s)}
	for _, step := range Steps(s) {
		names = append(names, Delay(s, step))
	}
	if got := strings.Join(names, " "); got != "g.replay g.dlq g.retry.1s g.retry.10s g.retry.1m g.retry.10m g.retry.1h" {
		t.Error(got)
	}
}

func TestStrictHoldsAMessageForItsWholeSchedule(t *testing.T) {
	s := config.Subscription{Timeout: time.Second, Retry: config.Retry{Attempts: 3, Delays: []time.Duration{time.Minute}}}
	one := Hold(s)
	s.Ordering = config.OrderingStrict
	if all := Hold(s); one != time.Second || all != 123*time.Second {
		t.Errorf("got %s and %s", one, all)
	}
}

func TestTypesMatchAsAMQPBindingsDo(t *testing.T) {
	for pattern, types := range map[string][2][]string{
		"order.*": {{"order.placed", "order."}, {"order", "order.a.b", "orders.a", ""}},
		"order.#": {{"order", "order.a.b"}, {"orders", ""}},
		"#":       {{"", "a.b"}, nil},
		"*":       {{"a"}, {"", "a.b"}},
		"#.b.#.d": {{"b.d", "a.b.b.c.d.d"}, {"b.d.e", "a.d"}},
	} {
		for i, names := range types {
			for _, name := range names {
				if got := Matches([]string{"other", pattern}, name); got != (i == 0) {
					t.Errorf("%q against %q: %t", name, pattern, got)
				}
			}
		}
	}
}
