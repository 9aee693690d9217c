package postgres

import (
	"errors"
	"testing"

	"github.com/ferry/ferry/idempotency"
)

// The transaction may yet record the row as done, and a rewind would then skip it.
func TestForgetNeitherWaitsForALockedRowNorCallsItForgotten(t *testing.T) {
	t.Parallel()
	url, _ := newSchema(t)
	s := open(t, url)
	claim(t, s, 1, "GG", "locked", "free")
	must(t, s.Renew(t.Context(), 1, 0))
	run(t, connect(t, url), `BEGIN; UPDATE ferry_dedupe SET state = 'done' WHERE key = 'locked'`)
	got, err := s.Forget(t.Context(), idempotency.Forgetting{Group: "g", Topics: []string{"t"}})
	if got.Deleted != 1 || !errors.Is(err, idempotency.ErrHeld) {
		t.Errorf("%+v, %v", got, err)
	}
}
