package consumer_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
)

func TestSlowMessageHoldsUpOnlyItsKey(t *testing.T) {
	withRig(t, setup{Subscription: sub{Concurrency: 2, Timeout: time.Minute}}, func(r *rig) {
		r.start(only("k1", taking(45*time.Second)))
		r.publish("k1/k", "k2/k", "k3/k")
		r.publish(series("other%[1]d/%[1]d", 1000)...)
		pass(time.Second)
		r.wantCount("other", 1000)
		r.wantRuns("k", "k1#1")
		pass(time.Minute)
		r.wantRuns("k", "k1#1 k2#1 k3#1")
	})
}

func TestConcurrencyBoundsWhatRunsAtOnce(t *testing.T) {
	for name, tt := range map[string]struct {
		ordering config.Ordering
		format   string
		want     int
	}{
		"one key, in order":   {config.OrderingKey, "m%d/k", 1},
		"one key, in none":    {config.OrderingNone, "m%d/k", 5},
		"no key, in parallel": {config.OrderingKey, "m%d", 5},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{Subscription: sub{Concurrency: 5, Ordering: tt.ordering}}, func(r *rig) {
				r.start(taking(time.Second))
				r.publish(series(tt.format, 20)...)
				pass(0)
				r.wantCount("", tt.want)
			})
		})
	}
}

func TestRetryStepsAsideUnlessOrderIsStrict(t *testing.T) {
	for ordering, want := range map[config.Ordering]string{
		config.OrderingKey:    "a1#1 a2#1 a1#2 a1#3",
		config.OrderingStrict: "a1#1 a1#2 a1#3 a2#1",
	} {
		withRig(t, setup{Subscription: sub{Ordering: ordering, Concurrency: 1}}, func(r *rig) {
			r.start(only("a1", first(2, fail)))
			r.publish("a1/a", "a2/a", "b1/b")
			pass(0)
			r.wantRuns("b", "b1#1")
			pass(time.Minute)
			r.wantRuns("a", want)
		})
	}
}

func TestStrictAttemptsAndDueTimeSurviveAChangeOfOwner(t *testing.T) {
	for name, leave := range map[string]func(*member){
		"stop": func(m *member) { _ = m.stop() },
		"kill": (*member).kill,
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{Subscription: sub{Ordering: config.OrderingStrict, Retry: retries(3, 5*time.Minute)}}, func(r *rig) {
				r.publish("a1/a", "a2/a")
				for range 12 {
					m := r.start(only("a1", fail))
					pass(61 * time.Second)
					leave(m)
				}
				r.wantRuns("", "a1#1 a1#2 a1#3 a2#1")
				wantGaps(r, "a1", 5*time.Minute, 5*time.Minute)
				if l := r.onlyLetter(); len(l.History) != 3 {
					r.Errorf("history: %+v", l.History)
				}
			})
		})
	}
}

func TestStrictKeyWaitsForTheDeadLetterAheadOfIt(t *testing.T) {
	withRig(t, setup{Subscription: sub{Ordering: config.OrderingStrict, Retry: retries(1)}}, func(r *rig) {
		r.failSends(func(*adapters.Outgoing) error { return errDown })
		r.start(only("a1", fail))
		r.publish("a1/a", "a2/a")
		pass(time.Minute)
		r.wantRuns("", "a1#1")
		r.failSends(nil)
		pass(time.Minute)
		r.wantRuns("", "a1#1 a2#1")
	})
}

func TestStrictDeadMessageNeverRunsBehindItsSuccessor(t *testing.T) {
	withRig(t, setup{Subscription: sub{Ordering: config.OrderingStrict, Retry: retries(1)}}, func(r *rig) {
		m := r.start(first(1, fail))
		r.publish("a1/a", "a2/a")
		pass(0)
		m.kill() // before either ack is committed
		r.start(succeed)
		pass(time.Minute)
		r.wantRuns("", "a1#1 a2#1")
		r.onlyLetter()
	})
}

func TestRedeliveryOfAFailedMessageIsNeitherEarlyNorExtra(t *testing.T) {
	withRig(t, setup{Subscription: sub{Retry: retries(3, time.Minute)}}, func(r *rig) {
		m := r.start(fail)
		r.publish("a")
		pass(0)
		m.kill() // after the copy, before the ack: now there are two
		r.start(fail)
		pass(time.Hour)
		wantGaps(r, "a", time.Minute, time.Minute)
		r.onlyLetter()
	})
}

func TestBufferIsBoundedByCountAndByBytes(t *testing.T) {
	for name, tt := range map[string]struct{ body, messages int }{
		"count":                  {1, 50},
		"bytes":                  {1000, 10},
		"one larger than it all": {20_000, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{Subscription: sub{Concurrency: 4, Buffer: config.Buffer{Messages: 50, Bytes: 10_000}}}, func(r *rig) {
				for _, id := range series("m%d", 500) {
					r.send(message.Message{ID: id, Body: []byte(strings.Repeat("x", tt.body))})
				}
				m := r.start(taking(time.Second))
				pass(time.Hour)
				r.wantCount("", 500)
				if peak, _ := m.peak(); peak != tt.messages {
					r.Errorf("held %d messages at once, want %d", peak, tt.messages)
				}
			})
		})
	}
}

func TestRecallStartsNothingMoreAndLetsRunningHandlersFinish(t *testing.T) {
	withRig(t, setup{Subscription: sub{Concurrency: 1}, noStore: true}, func(r *rig) {
		r.publish("a", "b", "c")
		m := r.start(func(ctx context.Context, _ *message.Message) error {
			time.Sleep(time.Second)
			return ctx.Err()
		})
		m.revoke(time.Minute)
		if took := time.Since(r.began); took > 1010*time.Millisecond {
			r.Errorf("the handover took %s, and the running handler 1s", took)
		}
		pass(time.Minute)
		r.wantRuns("", "a#1 b#1 c#1")
	})
}

func TestLostMessageIsCancelledUnchargedAndItsKeyStaysTaken(t *testing.T) {
	withRig(t, setup{noStore: true}, func(r *rig) {
		m := r.start(first(1, func(ctx context.Context, _ *message.Message) error {
			<-ctx.Done()
			time.Sleep(10 * time.Second)
			return errBoom
		}))
		r.publish("a/k")
		pass(0)
		m.revoke(0)
		pass(9 * time.Second)
		r.wantRuns("", "a#1")
		pass(2 * time.Second)
		r.wantRuns("", "a#1 a#1")
	})
}

func TestFailureThatMeetsALostLeaseIsNotChargedAndMakesNoCopy(t *testing.T) {
	for name, lostAt := range map[string]time.Duration{"after the timeout": 2 * time.Second, "while it is recorded": 4 * time.Second} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{Subscription: sub{Timeout: time.Second}}, func(r *rig) {
				r.publish("a")
				m := r.start(func(context.Context, *message.Message) error {
					time.Sleep(3 * time.Second)
					return errBoom
				})
				m.store.latency.Store(int64(2 * time.Second))
				r.failSends(func(*adapters.Outgoing) error {
					r.Error("a message that was lost was copied too")
					return nil
				})
				pass(lostAt)
				m.link.each(func(s *source) { _ = s.Close(r.Context()) })
				pass(time.Minute)
				if charged := m.Stats("billing").Retried > 0; charged != (lostAt > 3*time.Second) {
					r.Errorf("charged: %t", charged)
				}
			})
		})
	}
}

func TestFirstDeliveryIsNotTakenForOneThatLooksTheSame(t *testing.T) {
	withRig(t, setup{Subscription: sub{Ordering: config.OrderingStrict, Retry: retries(1)}}, func(r *rig) {
		m := r.start(first(1, fail))
		m.link.anonymous.Store(true)
		m.link.allFirst.Store(true)
		for range 2 {
			r.send(message.Message{ID: "a", Time: r.began})
			pass(time.Minute)
		}
		r.wantRuns("", "a#1 a#1")
	})
}

func TestStaleFirstDeliveryTakesUpTheAttemptsMadeSince(t *testing.T) {
	withRig(t, setup{Subscription: sub{Retry: retries(2, time.Minute)}}, func(r *rig) {
		m := r.start(only("a", fail))
		m.link.allFirst.Store(true)
		r.publish("other", "a")
		pass(0)
		m.revoke(0)
		pass(time.Hour)
		r.wantRuns("a", "a#1 a#2")
	})
}
