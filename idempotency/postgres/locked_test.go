package postgres

import (
	"errors"
	"testing"

	"github.com/ferry/ferry/idempotency"
)

func TestFinishNamesOnlyTheLockedRowAsUnfinished(t *testing.T) {
	t.Parallel()
	url, _ := newSchema(t)
	s := open(t, url)
	claims := claim(t, s, 1, "GGG", "a", "b", "c")
	run(t, connect(t, url), "BEGIN; SELECT FROM ferry_dedupe WHERE key = 'b' FOR UPDATE")

	var partial interface{ Unfinished(idempotency.Row) bool }
	if err := s.Finish(t.Context(), allDone(claims)); !errors.As(err, &partial) {
		t.Fatalf("got %v, want an error that names rows", err)
	}
	for _, c := range claims {
		if got := partial.Unfinished(c.Row); got != (c.Row.Key == "b") {
			t.Errorf("%s is unfinished: %t", c.Row.Key, got)
		}
	}
	claim(t, s, 2, "DBD", "a", "b", "c")
}
