package consumer_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/deadletter"
	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/message"
)

// supervise restarts a member whose handler dies of the messages named "killer",
// until one lives for an hour. It returns the number of restarts.
func supervise(r *rig) (restarts int) {
	for ; restarts < 30; restarts++ {
		m := r.newMember()
		h := r.recording(m, func(_ context.Context, msg *message.Message) error {
			time.Sleep(100 * time.Millisecond)
			if strings.HasPrefix(msg.ID, "killer") {
				m.kill()
			}
			time.Sleep(100 * time.Millisecond)
			return nil
		})
		r.must(m.Handle("billing", h))
		r.must(m.Handle("audit", taking(2*time.Second)))
		r.launch(m)
		for end := time.Now().Add(time.Hour); !m.dead.Load(); pass(time.Second) {
			if time.Now().After(end) {
				return restarts
			}
		}
	}
	r.Fatal("the process is still dying")
	return restarts
}

func TestMessageThatKillsTheProcessIsDeadLetteredAlone(t *testing.T) {
	for _, ordering := range []config.Ordering{config.OrderingKey, config.OrderingStrict} {
		withRig(t, setup{Subscription: sub{Ordering: ordering}}, func(r *rig) {
			r.failSends(func(out *adapters.Outgoing) error {
				if out.Route == adapters.ToGroup {
					r.Error("a killer was copied, and each crash before its ack would copy it again")
				}
				return nil
			})
			r.publish("killer/k")
			r.publish(series("m%[1]d/%[1]d", 200)...)
			if restarts := supervise(r); restarts != 5 {
				r.Errorf("%d restarts, want 2 that are free and 3 that are charged", restarts)
			}
			if l := r.onlyLetter(); l.Message.ID != "killer" || l.Reason != deadletter.Crashed || l.Attempts != 3 {
				r.Errorf("letter: %+v", l)
			}
			for _, a := range r.attempts("m") {
				if a.Attempt != 1 {
					r.Fatalf("neighbour %s was charged", a.ID)
				}
			}
			if len(r.done) != 200 {
				r.Errorf("%d neighbours are done, want 200", len(r.done))
			}
		})
	}
}

func TestDuplicatesOfAKillerDoNotKeepEachOtherAlive(t *testing.T) {
	withRig(t, setup{Subscription: sub{Ordering: config.OrderingNone}}, func(r *rig) {
		r.publish("killer", "killer", "killer")
		if restarts := supervise(r); restarts > 10 || len(r.letters()) != 3 {
			r.Errorf("%d restarts and %d letters", restarts, len(r.letters()))
		}
	})
}

func TestSuspectRunsAloneAcrossSubscriptions(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		frame(r, "suspect")
		m := r.newMember()
		r.must(m.Handle("billing", r.recording(m, taking(5*time.Second))))
		r.must(m.Handle("audit", message.HandlerFunc(func(ctx context.Context, msg *message.Message) error {
			if msg.ID != "late" {
				return nil
			}
			msg.ID = "audit"
			return r.recording(m, succeed)(ctx, msg)
		})))
		r.launch(m)
		r.publish("late")
		pass(4 * time.Second)
		r.wantRuns("", "suspect#1 suspect#1 suspect#1")
		pass(2 * time.Second)
		r.wantCount("", 5)
	})
}

func TestStuckHandlerAndASuspectDoNotStopEverything(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.publish("suspect")
		r.start(untilCancelled).kill()
		pass(time.Minute)
		r.start(untilCancelled).kill()
		r.publish("stuck")
		r.start(only("stuck", taking(time.Hour)))
		pass(31 * time.Second)
		r.publish("other")
		pass(time.Minute)
		r.wantRuns("other", "other#1")
		r.wantCount("suspect", 2)
		pass(time.Hour)
		r.wantCount("suspect", 3)
	})
}

// frame leaves two unfinished starts on each message.
func frame(r *rig, ids ...string) {
	r.publish(ids...)
	for range 2 {
		r.start(untilCancelled).kill()
		pass(time.Minute)
	}
}

func TestCrashCountOutlastsADelayThatIsLongerThanTheRetention(t *testing.T) {
	withRig(t, setup{Subscription: sub{Retry: retries(6, 15*time.Minute)}}, func(r *rig) {
		r.cfg.Idempotency.Retention = 10 * time.Minute
		r.publish("killer/k")
		if restarts := supervise(r); restarts != 5 {
			r.Errorf("%d restarts", restarts)
		}
	})
}

func TestStopThatAbandonsASuspectIsNoCrash(t *testing.T) {
	withRig(t, setup{Subscription: sub{Timeout: 5 * time.Minute}}, func(r *rig) {
		frame(r, "a")
		r.wantError(r.start(taking(time.Minute)).stop(), "ignored their context")
		r.start(succeed)
		pass(time.Hour)
		r.wantRuns("", "a#1 a#1 a#1 a#1")
	})
}

func TestSuspectWhoseClaimWasVoidedIsNotCharged(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		frame(r, "a")
		m := r.newMember()
		failed := false
		m.store.afterClaim = func(c idempotency.Claim) error {
			if c.Alone {
				failed = true
				return errDown // it landed, and the answer is lost
			}
			if failed {
				m.kill() // between the void's claim and its release
			}
			return nil
		}
		r.must(m.Handle("billing", r.recording(m, succeed)))
		r.launch(m)
		r.start(succeed)
		pass(time.Hour)
		r.wantRuns("", "a#1 a#1 a#1")
	})
}

func TestKeyFunctionThatKillsTheProcessGetsNoNeighbourBlamed(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.publish("innocent/i", "killer/k")
		for range 8 {
			m := r.newMember()
			r.must(m.Handle("billing", r.recording(m, taking(time.Second)), consumer.WithKey(func(msg *message.Message) string {
				if msg.ID == "killer" {
					time.Sleep(100 * time.Millisecond)
					m.kill()
				}
				return msg.ID
			})))
			r.launch(m)
			pass(time.Minute)
		}
		if letters := r.letters(); len(letters) > 0 {
			r.Errorf("letters: %+v", letters)
		}
	})
}

func TestRecallDoesNotWaitForASuspect(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		frame(r, "suspect")
		m := r.newMember()
		r.must(m.Handle("billing", taking(25*time.Second)))
		r.must(m.Handle("audit", message.HandlerFunc(succeed)))
		r.launch(m)
		r.publish("late")
		pass(time.Second)
		began := time.Now()
		m.link.each(func(s *source) {
			if s.name == "audit" {
				s.revoke(time.Minute)
			}
		})
		if took := time.Since(began); took > time.Second {
			r.Errorf("what had not started was released after %s", took)
		}
		pass(time.Minute)
	})
}

func TestSuspectsBesideAStuckHandlerLeaveOthersHalfTheTime(t *testing.T) {
	withRig(t, setup{Subscription: sub{Concurrency: 4}}, func(r *rig) {
		r.publish("s1", "s2")
		r.start(untilCancelled).kill()
		pass(time.Minute)
		r.start(untilCancelled).kill()
		r.publish("stuck")
		r.start(func(ctx context.Context, m *message.Message) error {
			time.Sleep(time.Second)
			return only("stuck", taking(20*time.Minute))(ctx, m)
		})
		pass(35 * time.Second)
		r.publish(series("other%d", 2000)...)
		pass(10 * time.Minute)
		if n := len(r.attempts("other")); n < 750 {
			r.Errorf("%d others ran in three slots, where half the time is 900", n)
		}
		pass(20 * time.Minute)
	})
}
