package consumer_test

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/deadletter"
	"github.com/ferry/ferry/message"
)

func TestRateLimitSpacesMessagesAndSavesNothingUp(t *testing.T) {
	for _, s := range []sub{{RateLimit: 20}, {RateLimit: 0.5}, {RateLimit: 20, Batch: config.Batch{Size: 100}}} {
		withRig(t, setup{Subscription: s, noStore: true}, func(r *rig) {
			m := r.startEither(s, taking(time.Millisecond))
			r.publish("long ago")
			pass(time.Hour)
			r.publish(keyed("m", 300)...)
			for _, window := range []time.Duration{1980 * time.Millisecond, 2 * time.Second, 2 * time.Second} {
				if got := float64(m.doneIn("billing", window)); got != 2*s.RateLimit {
					r.Fatalf("at %v a second, %v were done in two", s.RateLimit, got)
				}
			}
		})
	}
}

func TestDuplicatesAndStaleMessagesDoNotUseUpTheRate(t *testing.T) {
	withRig(t, setup{Subscription: sub{RateLimit: 1, MaxAge: time.Minute}}, func(r *rig) {
		r.start(succeed)
		r.publish(slices.Repeat([]string{"a/k"}, 20)...)
		for _, id := range series("stale%d", 20) {
			r.send(message.Message{ID: id, Key: []byte("k"), Time: time.Now().Add(-time.Hour)})
		}
		r.publish("b/k")
		pass(time.Second)
		r.wantRuns("", "a#1 b#1")
	})
}

func TestPauseLetsRunningCallsEndAndStartsNoOthers(t *testing.T) {
	withRig(t, setup{Subscription: sub{Concurrency: 1}}, func(r *rig) {
		m := r.start(taking(time.Second))
		r.publish("a", "b")
		pass(0)
		r.must(m.Pause("billing"))
		r.must(m.Pause("billing"))
		r.publish("c")
		pass(time.Hour)
		r.publish("d")
		pass(time.Hour)
		r.wantRuns("", "a#1")
		if s := m.status(); !s.Paused || !m.link.paused.Load() || m.Stats("billing").Done != 1 || s.Buffered > 2 {
			r.Errorf("got %+v", s)
		}
		r.must(m.Health())
		r.must(m.Resume("billing"))
		pass(3 * time.Second)
		r.wantRuns("", "a#1 b#1 c#1 d#1")
		if m.link.paused.Load() || len(m.link.sources) != 1 {
			r.Error("the source is still paused, or left its group")
		}
	})
}

func TestPauseStopsAMessageThatIsWaitingForItsClaim(t *testing.T) {
	for _, s := range []sub{{}, {Batch: config.Batch{Size: 1}}} {
		withRig(t, setup{Subscription: s}, func(r *rig) {
			m := r.startEither(s, succeed)
			m.store.latency.Store(int64(time.Second))
			r.publish("a")
			pass(0)
			r.must(m.Pause("billing"))
			pass(time.Minute)
			r.wantRuns("", "")
			r.must(m.Resume("billing"))
			pass(time.Minute)
			r.wantRuns("", "a#1")
		})
	}
}

func TestPauseMayComeBeforeRunAndNeedsAHandler(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		m := r.newMember()
		r.wantError(m.Pause("billing"), "call Handle first")
		r.wantError(m.Resume("biling"), "biling")
		r.must(m.Handle("billing", r.recording(m, succeed)))
		r.must(m.Pause("billing"))
		r.publish("a")
		r.launch(m)
		if s := m.status(); s.Running || len(m.link.sources) > 0 {
			r.Errorf("it joined its group, with %+v", s)
		}
		r.must(m.Health())
		r.must(m.stop())
		r.launch(m)
		r.must(m.Resume("billing"))
		pass(0)
		r.wantRuns("", "a#1")
	})
}

func TestResumeDuringADrainFetchesNothing(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		m := r.start(taking(time.Second))
		r.publish("a")
		r.must(m.Resume("billing"))
		pass(0)
		m.cancel()
		pass(0)
		if r.must(m.Resume("billing")); !m.link.paused.Load() || !m.status().Draining {
			r.Errorf("the source is fetching, with %+v", m.status())
		}
	})
}

func TestStaleMessagesAreShedUnrunAndAReplayOfThemRuns(t *testing.T) {
	withRig(t, setup{Subscription: sub{MaxAge: time.Minute, Concurrency: 1, Timeout: time.Hour, Retry: retries(3, 2*time.Minute)}}, func(r *rig) {
		r.start(func(ctx context.Context, m *message.Message) error {
			if strings.HasPrefix(m.ID, "slow") {
				time.Sleep(61 * time.Second)
			}
			return only("retried", first(1, fail))(ctx, m)
		})
		born := time.Now()
		for _, id := range []string{"done", "retried", "slow", "waited", "done"} {
			r.send(message.Message{ID: id, Time: born})
		}
		pass(time.Hour)
		r.wantRuns("", "done#1 retried#1 slow#1")
		letters := r.letters()
		if len(letters) != 2 || letters[0].Attempts != 0 || letters[1].Attempts != 1 {
			r.Fatalf("got %+v", letters)
		}
		for _, l := range letters {
			if l.Reason != deadletter.Expired || !strings.Contains(l.Error, "max_age is 1m") {
				r.Errorf("got %+v", l)
			}
		}
		queue, err := deadletter.NewQueue(r.cfg, r.broker, "billing", deadletter.Options{})
		r.must(err)
		r.publish("slower")
		pass(0)
		_, err = queue.Replay(r.Context(), deadletter.Filter{IDs: []string{letters[0].ID}}, deadletter.WorkOptions{})
		r.must(err)
		pass(time.Hour)
		r.wantRuns("waited", "waited#1")
	})
}

// sharePool puts billing and audit in one pool, with those weights.
func (r *rig) sharePool(slots, billing, audit int) {
	r.cfg.Pools = map[string]config.Pool{"main": {Concurrency: slots}}
	for name, weight := range map[string]int{"billing": billing, "audit": audit} {
		s := r.cfg.Subscriptions[name]
		s.Pool, s.Weight = "main", weight
		r.cfg.Subscriptions[name] = s
	}
}

func (r *rig) startBoth(billing, audit message.HandlerFunc) *member {
	m := r.newMember()
	r.must(m.Handle("billing", billing))
	r.must(m.Handle("audit", audit))
	return r.launch(m)
}

func TestAPoolsTimeIsSharedByWeight(t *testing.T) {
	const high = 10 * time.Millisecond
	for _, c := range []struct {
		slots int
		low   time.Duration
	}{{1, high}, {4, high}, {20, high}, {4, 5 * high}, {4, high / 5}} {
		withRig(t, setup{noStore: true}, func(r *rig) {
			r.sharePool(c.slots, 9, 1)
			r.publish(series("m%d", 600)...)
			m := r.startBoth(taking(high), taking(c.low))
			span := 500 * high / time.Duration(c.slots)
			pass(span)
			billing, audit := time.Duration(m.Stats("billing").Done)*high, time.Duration(m.Stats("audit").Done)*c.low
			total := span * time.Duration(c.slots)
			if share := billing.Seconds() / (billing + audit).Seconds(); math.Abs(share-0.9) > 0.05 || billing+audit > total || billing+audit < total*95/100 {
				r.Errorf("with %+v, billing had %s and audit %s, of %s", c, billing, audit, total)
			}
		})
	}
}

func TestEitherAloneUsesTheWholePoolAndSavesUpNoClaim(t *testing.T) {
	for alone, other := range map[string]string{"billing": "audit", "audit": "billing"} {
		withRig(t, setup{noStore: true}, func(r *rig) {
			r.sharePool(10, 9, 1)
			m := r.startBoth(taking(time.Second), taking(time.Second))
			r.must(m.Pause(other))
			r.publish(series("m%d", 500)...)
			if got := m.doneIn(alone, 30*time.Second); got != 300 {
				r.Errorf("%s did %d alone, want 300", alone, got)
			}
			r.must(m.Resume(other))
			if got := m.doneIn("audit", 20*time.Second); got < 17 || got > 23 {
				r.Errorf("after %s ran alone, audit did %d of 200", alone, got)
			}
		})
	}
}

func TestLowPriorityKeepsASlotWhileItPaysForHavingFilledThePool(t *testing.T) {
	withRig(t, setup{noStore: true}, func(r *rig) {
		r.sharePool(20, 9, 1)
		m := r.startBoth(taking(10*time.Second), taking(10*time.Second))
		r.must(m.Pause("billing"))
		r.publish(series("m%d", 200)...)
		pass(0)
		r.must(m.Resume("billing"))
		if got := m.doneIn("audit", 50*time.Second); got != 24 {
			r.Errorf("audit did %d, want its first 20 and then one a round", got)
		}
	})
}
