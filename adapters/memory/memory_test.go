package memory_test

import (
	"context"
	"errors"
	"flag"
	"math"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
)

func billing(ordered bool) config.Config {
	return config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "none"},
		Topics:        map[string]config.Topic{"orders": {Ordered: ordered}},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}
}

func subscribe(t *testing.T, b *memory.Broker) adapters.Source {
	t.Helper()
	s, err := b.Subscribe(t.Context(), "billing")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// atHand is for a bubble, where waiting for nothing takes no time.
func atHand(s adapters.Source, count int) []adapters.Delivery {
	ctx, cancel := context.WithTimeout(context.Background(), 24*time.Hour)
	defer cancel()
	batch := make([]adapters.Delivery, count)
	n, _ := s.Receive(ctx, batch, math.MaxInt)
	return batch[:n]
}

func TestDelaysAreExactInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := open(t, billing(false), nil)
		s, start := subscribe(t, b), time.Now()
		delays := []time.Duration{time.Hour + 1, 7 * time.Second, time.Millisecond}
		for _, delay := range delays {
			b.Send(t.Context(), []adapters.Outgoing{{Route: adapters.ToGroup, Subscription: "billing", Delay: delay}})
		}
		for _, delay := range slices.Backward(delays) {
			if n := len(atHand(s, 3)); n != 1 || time.Since(start) != delay {
				t.Errorf("%d came after %v, want 1 after %v", n, time.Since(start), delay)
			}
		}
	})
}

func TestBrokersShareNothingUnlessAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := open(t, billing(false), nil)
		first.Send(t.Context(), []adapters.Outgoing{{Message: message.Message{Topic: "orders"}}})
		atHand(subscribe(t, first), 1)
		if err := first.Close(t.Context()); err != nil {
			t.Fatal(err)
		}
		if len(atHand(subscribe(t, open(t, billing(false), nil)), 1)) != 0 {
			t.Error("a stranger got the message")
		}
		if len(atHand(subscribe(t, open(t, billing(false), first)), 1)) != 1 {
			t.Error("the restarted service did not get what was unacked")
		}
	})
}

func TestCheckRefusesANameOrSettings(t *testing.T) {
	for url, ok := range map[string]bool{"memory://": true, "Memory://": true, "memory://one": false, "memory://?a=b": false, "local://x": false} {
		if err := open(t, config.Config{Broker: url}, nil).Check(); (err == nil) != ok || !ok && !errors.As(err, new(*config.Problem)) {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestMessagesShareTheirAllocations(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		b, ctx := open(t, billing(ordered), nil), t.Context()
		s := subscribe(t, b)
		out := []adapters.Outgoing{{Message: message.Message{
			Topic: "orders", ID: "id", Key: []byte("key"), Body: make([]byte, 256), Headers: message.Headers{{Key: "a", Value: []byte("b")}},
		}}}
		in, done := make([]adapters.Delivery, 1), make([]adapters.Receipt, 1)
		if allocs := testing.AllocsPerRun(1000, func() {
			b.Send(ctx, out)
			n, err := s.Receive(ctx, in, math.MaxInt)
			done[0] = in[0].Receipt
			if n != 1 || err != nil || s.Ack(ctx, done) != nil {
				t.Fatal(n, err)
			}
		}); allocs > 0 {
			t.Errorf("ordered %v: %v allocations a message", ordered, allocs)
		}
	}
}

// Whatever two members do, a message is at hand exactly when it is the oldest
// unacked one of its key and nobody holds it.
func TestStrictOrderHoldsUnderAnySchedule(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	rapid.Check(t, func(r *rapid.T) {
		steps := rapid.SliceOfN(rapid.IntRange(0, 5*2*3-1), 1, 80).Draw(r, "steps")
		var failure string
		synctest.Test(t, func(t *testing.T) { failure = play(t, steps) })
		if failure != "" {
			r.Fatal(failure)
		}
	})
}

func play(t *testing.T, steps []int) string {
	b, ctx := open(t, billing(true), nil), t.Context()
	members := []adapters.Source{subscribe(t, b), subscribe(t, b)}
	unacked := map[string][]string{}
	held := []map[string]adapters.Receipt{{}, {}}
	for i, step := range steps {
		m, key := step%2, strconv.Itoa(step/2%3)
		receipt, holds := held[m][key]
		switch action := step / 6; {
		case action == 0:
			b.Send(ctx, []adapters.Outgoing{{Message: message.Message{Topic: "orders", ID: strconv.Itoa(i), Key: []byte(key)}}})
			unacked[key] = append(unacked[key], strconv.Itoa(i))
		case action == 1:
			for _, d := range atHand(members[m], 100) {
				key := string(d.Message.Key)
				if held[0][key].Lease != nil || held[1][key].Lease != nil || d.Message.ID != unacked[key][0] {
					return "out of turn: " + d.Message.ID
				}
				held[m][key] = d.Receipt
			}
			if len(held[0])+len(held[1]) != len(unacked) {
				return "a free key was not delivered"
			}
		case action == 2 && holds:
			_ = members[m].Ack(ctx, []adapters.Receipt{receipt})
			delete(held[m], key)
			if unacked[key] = unacked[key][1:]; len(unacked[key]) == 0 {
				delete(unacked, key)
			}
		case action == 3 && holds:
			_ = members[m].Release(ctx, []adapters.Receipt{receipt})
			delete(held[m], key)
		case action == 4:
			_ = members[m].Close(ctx)
			members[m] = subscribe(t, b)
			clear(held[m])
		}
	}
	return ""
}
