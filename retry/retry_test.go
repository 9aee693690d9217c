package retry_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ferry/ferry/retry"
)

var errBoom = errors.New("boom")

func TestNextFollowsTheScheduleAndTheError(t *testing.T) {
	list := retry.Schedule{Attempts: 5, Delays: []time.Duration{time.Second, time.Minute}}
	series := retry.Schedule{Attempts: 5000, Initial: time.Second, Multiplier: 4, Max: 10 * time.Minute}
	const dead = -1
	for _, tt := range []struct {
		schedule retry.Schedule
		attempt  int
		err      error
		want     time.Duration
	}{
		{list, 1, errBoom, time.Second},
		{list, 4, errBoom, time.Minute},
		{list, 5, errBoom, dead},
		{series, 3, errBoom, 16 * time.Second},
		{series, 4000, errBoom, 10 * time.Minute},
		{list, 1, fmt.Errorf("wrapped: %w", retry.After(time.Hour, errBoom)), time.Hour},
		{list, 1, retry.After(-time.Hour, errBoom), 0},
		{list, 1, retry.After(2*retry.MaxDelay, errBoom), retry.MaxDelay},
		{list, 5, retry.After(time.Hour, errBoom), dead},
		{list, 1, retry.After(time.Hour, errors.Join(errBoom, retry.Permanent(errBoom))), dead},
	} {
		if got, again := tt.schedule.Next(tt.attempt, tt.err); again != (tt.want != dead) || again && got != tt.want {
			t.Errorf("%+v: got %s, %t", tt, got, again)
		}
	}
}

func TestMarkingNoErrorIsNoError(t *testing.T) {
	if retry.Permanent(nil) != nil || retry.After(time.Second, nil) != nil {
		t.Error("nil became an error")
	}
}
