package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/message"
)

func TestHandlerThatSucceedsDuringAStopIsRecordedAndAcked(t *testing.T) {
	withRig(t, setup{Subscription: sub{Concurrency: 1}}, func(r *rig) {
		r.publish("a", "b")
		m := r.start(func(ctx context.Context, _ *message.Message) error {
			time.Sleep(10 * time.Second)
			return ctx.Err()
		})
		r.must(m.stop())
		r.wantRuns("", "a#1")

		r.publish("a")
		m = r.start(succeed)
		pass(time.Second)
		if got := m.Stats("billing"); got != (consumer.Stats{Done: 1, Duplicates: 1}) {
			r.Errorf("the next member counted %+v", got)
		}
	})
}

func TestShutdownSpendsNoAttempt(t *testing.T) {
	withRig(t, setup{Subscription: sub{Retry: retries(1)}}, func(r *rig) {
		r.publish("a")
		for range 4 {
			m, began := r.start(untilCancelled), time.Now()
			r.must(m.stop())
			if took := time.Since(began); took != 15*time.Second {
				r.Fatalf("stopping took %s, want the drain time", took)
			}
		}
		r.start(succeed)
		r.wantRuns("", "a#1 a#1 a#1 a#1 a#1")
		if len(r.letters()) > 0 {
			r.Error("a shutdown made a dead letter")
		}
	})
}

func TestStopReturnsInTimeAndKeepsTheClaimOfAHandlerThatIgnoresIt(t *testing.T) {
	withRig(t, setup{Subscription: sub{Drain: time.Second}}, func(r *rig) {
		r.publish("a")
		r.wantError(r.start(taking(time.Minute)).stop(), "1 handler calls ignored their context")
		if took := time.Since(r.began); took > 7*time.Second {
			r.Errorf("stopping took %s", took)
		}
		r.start(succeed)
		pass(20 * time.Second)
		r.wantRuns("", "a#1")
		pass(time.Minute)
		r.wantRuns("", "a#1 a#1")
	})
}

func TestStopReportsWhatItCouldNotRecord(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.publish("a")
		m := r.start(taking(time.Second))
		m.store.down.Store(true)
		r.wantError(m.stop(), "did not record 1 finished messages")
	})
}

func TestFailedLastCommitIsRunsError(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		m := r.start(succeed)
		m.link.each(func(s *source) { s.closeErr = errDown })
		r.wantError(m.stop(), "subscription billing: connection refused")
	})
}

func TestCloseDrainsARunThatIsStillGoing(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.publish("a")
		m := r.start(taking(time.Second))
		m.Close()
		if m.Stats("billing").Done != 1 {
			r.Error("Close returned before the handler")
		}
		r.wantError(m.Run(r.Context()), "after Close")
		r.wantError(m.Health(), "not running")
	})
}

func TestMisuseIsAnError(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		m, h := r.newMember(), message.HandlerFunc(succeed)
		r.wantError(m.Run(r.Context()), "call Handle first")
		r.wantError(m.Handle("biling", h), `no subscription "biling": add it, or use one of audit, billing`)
		r.wantError(m.Handle("billing", message.HandlerFunc(nil)), "the handler is nil")
		r.must(m.Handle("billing", h))
		r.wantError(m.Handle("billing", h), "already has a handler")
		r.launch(m)
		r.wantError(m.Handle("audit", h), "call Handle before it")
		r.wantError(m.Run(r.Context()), "already running")
	})
}

func TestComposingByHandCannotDropWhatTheConfigAsksFor(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		_, err := consumer.New(r.cfg, r.broker, consumer.Options{})
		r.wantError(err, "idempotency.store: names a store, but Options.Store is nil")

		r.cfg.Idempotency = config.Idempotency{Store: "none"}
		_, err = consumer.New(r.cfg, r.broker, consumer.Options{Store: r.store})
		r.wantError(err, "but Options.Store is set")

		r.Setenv("FERRY_POLICY", "policy.yaml")
		_, err = consumer.New(r.cfg, r.broker, consumer.Options{})
		r.wantError(err, "FERRY_POLICY: the policy cannot be read")
	})
}

func TestNothingStartsOnceAStopHasBegun(t *testing.T) {
	for _, noStore := range []bool{true, false} {
		withRig(t, setup{Subscription: sub{Concurrency: 2}, noStore: noStore}, func(r *rig) {
			r.publish("running/k", "behind/k")
			m := r.start(taking(10 * time.Second))
			m.store.latency.Store(int64(time.Second))
			if !noStore {
				r.publish("claiming")
			}
			pass(time.Millisecond)
			r.must(m.stop())
			r.wantRuns("", "running#1")
		})
	}
}
