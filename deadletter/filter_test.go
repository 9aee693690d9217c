package deadletter_test

import (
	"slices"
	"testing"

	"github.com/ferry/ferry/deadletter"
)

func TestWhereIsAskedOnlyAboutLettersThatMeetTheOtherFields(t *testing.T) {
	var asked, matched []string
	where := func(l *deadletter.Letter) bool {
		asked = append(asked, l.ID)
		return l.Attempts > 1
	}
	matches := deadletter.Filter{Error: "LATE", Where: where}.Matcher()
	for _, l := range []deadletter.Letter{{ID: "a", Error: "late", Attempts: 2}, {ID: "b", Error: "late"}, {ID: "c", Error: "lost", Attempts: 2}} {
		if matches(&l) {
			matched = append(matched, l.ID)
		}
	}
	if !slices.Equal(asked, []string{"a", "b"}) || !slices.Equal(matched, []string{"a"}) {
		t.Errorf("asked about %v, matched %v", asked, matched)
	}
	if (deadletter.Filter{Where: where}).IsEmpty() {
		t.Error("a filter with Where alone counts as empty")
	}
}
