package main

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// A moment is a flag that takes a time.
type moment time.Time

func (m *moment) Type() string { return "TIME" }

func (m *moment) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return time.Time(*m).UTC().Format(time.RFC3339)
}

// Set takes no time of day without a zone, since a guess could be hours off.
func (m *moment) Set(text string) error {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			*m = moment(t)
			return nil
		}
	}
	ago, err := parseSpan(text)
	if err != nil || ago <= 0 {
		return errors.New("write a time with its zone (2026-03-04T05:06:07Z), a day in UTC (2026-03-04), or how long ago (90m, 2d)")
	}
	*m = moment(time.Now().Add(-ago))
	return nil
}

// parseSpan reads a duration, which may be in whole days.
func parseSpan(text string) (time.Duration, error) {
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err
	}
	return time.ParseDuration(text)
}
