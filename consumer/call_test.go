package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/message"
)

func TestAHandlersContextTimesOutWhetherOrNotItIsWatched(t *testing.T) {
	withRig(t, setup{Subscription: sub{Timeout: time.Second, Concurrency: 1}, noStore: true}, func(r *rig) {
		r.start(func(ctx context.Context, m *message.Message) error {
			watched := ctx
			if m.ID == "derived" {
				before := runtime.NumGoroutine()
				for range 1000 {
					var cancel context.CancelFunc
					watched, cancel = context.WithCancel(ctx)
					defer cancel()
				}
				if runtime.NumGoroutine() > before+500 {
					r.Error("a derived context needs a goroutine")
				}
			}
			if deadline, _ := watched.Deadline(); time.Until(deadline) != time.Second || watched.Err() != nil || context.Cause(watched) != nil {
				r.Errorf("%s began with %s left and the error %v", m.ID, time.Until(deadline), watched.Err())
			}
			time.Sleep(2 * time.Second)
			if !errors.Is(watched.Err(), context.DeadlineExceeded) || !errors.Is(context.Cause(watched), context.DeadlineExceeded) {
				r.Errorf("%s ended with %v", m.ID, watched.Err())
			}
			<-watched.Done()
			return nil
		})
		r.publish("polled", "derived")
		pass(time.Minute)
		r.wantCount("", 2)
	})
}

func TestWhatAHandlerKeepsIsCancelledButStaysItsOwn(t *testing.T) {
	withRig(t, setup{Subscription: sub{Concurrency: 1}, noStore: true}, func(r *rig) {
		kept := map[*message.Message]context.Context{}
		r.start(func(ctx context.Context, m *message.Message) error {
			kept[m] = ctx
			return nil
		})
		for _, id := range series("m%d", 5) {
			r.publish(id)
			pass(time.Hour)
		}
		ids := map[string]bool{}
		for m, ctx := range kept {
			if text := fmt.Sprintf("%+v", ctx); strings.Contains(text, m.ID) {
				r.Errorf("the context prints as %s", text)
			}
			if ids[m.ID] = true; idempotency.Key(ctx) != m.ID || !errors.Is(ctx.Err(), context.Canceled) {
				r.Errorf("%s has the key %s and the error %v", m.ID, idempotency.Key(ctx), ctx.Err())
			}
			<-ctx.Done()
		}
		if len(ids) != 5 {
			r.Errorf("kept %v", ids)
		}
	})
}

func TestAFailureAfterTheTimeoutIsChargedEvenIfAShutdownCameBetween(t *testing.T) {
	withRig(t, setup{Subscription: sub{Timeout: time.Second, Drain: 2 * time.Second, Retry: retries(1)}, noStore: true}, func(r *rig) {
		m := r.start(func(context.Context, *message.Message) error {
			time.Sleep(3 * time.Second)
			return errBoom
		})
		r.publish("a")
		pass(0)
		r.must(m.stop())
		r.onlyLetter()
	})
}
