package memory_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/message"
)

func TestTheOldestIsFoundWhereverItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := open(t, billing(true), nil), time.Now()
		for _, key := range []string{"a", "a", "b"} {
			// The message's own time is not when the broker took it.
			b.Send(t.Context(), []adapters.Outgoing{{Message: message.Message{Topic: "orders", Key: []byte(key), Time: start.Add(-time.Hour)}}})
			time.Sleep(time.Minute)
		}
		shows := func(where string, messages int64, oldest time.Duration, members int) {
			t.Helper()
			got, err := b.Backlog(t.Context(), "billing")
			if err != nil || got.Oldest == nil {
				t.Fatalf("%s: %+v, %v", where, got, err)
			}
			if *got.Messages != messages || got.Oldest.Sub(start) != oldest || *got.Members != members || *got.Arrived != 3 {
				t.Errorf("%s: %d of %d messages, the oldest from %v, %d members", where, *got.Messages, *got.Arrived, got.Oldest.Sub(start), *got.Members)
			}
		}
		shows("fresh", 3, 0, 0)
		s := subscribe(t, b)
		held := atHand(s, 3)
		shows("held", 3, 0, 1)
		_ = s.Ack(t.Context(), []adapters.Receipt{held[0].Receipt, held[0].Receipt})
		shows("next in its lane", 2, time.Minute, 1)
		_ = s.Close(t.Context())
		shows("given back behind a younger one", 2, time.Minute, 0)
	})
}

func TestALookNamesWhatIsMissing(t *testing.T) {
	b := open(t, billing(false), nil)
	if _, err := b.Backlog(t.Context(), "billing"); err == nil || !strings.Contains(err.Error(), `group "billing" does not exist`) {
		t.Errorf("before Provision: %v", err)
	}
	if err := b.Provision(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, topic := range []string{"refunds", ""} {
		if _, err := b.TopicBacklog(t.Context(), topic, "billing"); err == nil || !strings.Contains(err.Error(), "does not read topic") {
			t.Errorf("topic %q: %v", topic, err)
		}
	}
}
