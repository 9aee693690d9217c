package sqs

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ferry/ferry/adapters"
)

// A script drives a ledger as a source would, with time and SQS in its hands.
type script struct {
	ledger
	feed    *feed
	now     time.Time
	all     []*held
	running [tasks][]*held
}

func newScript() *script {
	return &script{ledger: newLedger(11 * time.Hour), feed: newFeed(fifo, 100, maxMessage), now: time.Unix(1e9, 0)}
}

func (s *script) arrive(id, lane string) *held {
	h := &held{feed: s.feed, id: id, delivery: &adapters.Delivery{}, size: 1, polled: s.now}
	h.hide(s.now, defaultVisibility)
	s.admit(h, lane)
	s.all = append(s.all, h)
	return h
}

func (s *script) deliver() {
	if h := s.feed.pop(); h != nil {
		s.move(h, out)
	}
}

func (s *script) end(h *held, to state) {
	s.settle(adapters.Receipt{Lease: &h.claim.lease, Tag: h.tag}, to, s.now)
}

func (s *script) pass(d time.Duration) {
	s.now = s.now.Add(d)
	s.tick(s.now)
}

func (s *script) start(t task) []*held {
	batch := s.feed.take(t, s.now)
	s.running[t] = append(s.running[t], batch...)
	return batch
}

func (s *script) answer(t task, err error) {
	for _, h := range s.running[t] {
		if t == renew && err == nil {
			h.hide(s.now, min(defaultVisibility, h.room(s.now)))
		}
		s.done(t, h, err, s.now)
	}
	s.running[t] = nil
}

func TestAReleaseWaitsForTheRenewalUnderWay(t *testing.T) {
	s := newScript()
	h := s.arrive("m", "")
	s.deliver()
	s.pass(15 * time.Second)
	s.start(renew)
	if s.end(h, released); len(s.start(reveal)) != 0 {
		t.Fatal("the renewal could land after the release")
	}
	if s.answer(renew, nil); len(s.start(reveal)) != 1 {
		t.Fatal("it was not released")
	}
}

func TestASlowRenewalIsJoinedByAnother(t *testing.T) {
	s := newScript()
	s.arrive("m", "")
	for _, step := range []struct {
		after   time.Duration
		renewed int
	}{{10 * time.Second, 1}, {9 * time.Second, 0}, {time.Second, 1}} {
		if s.pass(step.after); len(s.start(renew)) != step.renewed {
			t.Fatalf("after another %s, want %d renewals", step.after, step.renewed)
		}
	}
}

func TestALaneThatComesAgainLosesItsOldLease(t *testing.T) {
	s := newScript()
	old := s.arrive("A1", "A")
	s.deliver()
	if again := s.arrive("A1", "A"); !old.claim.lease.Lost() || again.claim.lease.Recalled() {
		t.Fatal("want the old lease lost, and a new one held")
	}
}

func TestALeaseIsRecalledAndThenLostWithinTwelveHours(t *testing.T) {
	s := newScript()
	running, waiting := s.arrive("running", ""), s.arrive("waiting", "")
	s.deliver()
	var recalled, lost time.Duration
	for age := time.Second; lost == 0 && age < 13*time.Hour; age += time.Second {
		s.pass(time.Second)
		for _, t := range []task{renew, reveal} {
			s.start(t)
			s.answer(t, nil)
		}
		if recalled == 0 && running.claim.lease.Recalled() {
			recalled = age
		}
		if running.claim.lease.Lost() {
			lost = age
		}
	}
	if recalled != 11*time.Hour || lost != holdCeiling || waiting.state != gone || waiting.claim.lease.Lost() {
		t.Errorf("recalled after %s and lost after %s; the buffered one is in state %d", recalled, lost, waiting.state)
	}
}

func TestTheLedgerKeepsItsRulesWhateverSQSAnswers(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		must(0, flag.Set("rapid.seed", "1"))(t)
	}
	answers := rapid.SampledFrom([]error{nil, nil, nil, errors.New("timeout"), &entryError{senderFault: true}})
	anyTask := rapid.SampledFrom([]task{renew, remove, reveal})
	rapid.Check(t, func(t *rapid.T) {
		s := newScript()
		s.arrive("first", "A")
		start := func(t *rapid.T, kind task) {
			for _, h := range s.start(kind) {
				if want := map[task]state{remove: acked, reveal: released}; kind != renew && h.state != want[kind] {
					t.Fatalf("task %d for a message in state %d", kind, h.state)
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				s.arrive(fmt.Sprint(len(s.all)), rapid.SampledFrom([]string{"", "A", "A", "B"}).Draw(t, "lane"))
			},
			"deliver": func(*rapid.T) { s.deliver(); s.deliver() },
			"ack in order": func(*rapid.T) {
				if i := slices.IndexFunc(s.all, func(h *held) bool { return h.state == out }); i >= 0 {
					s.end(s.all[i], acked)
				}
			},
			"release": func(t *rapid.T) { s.end(rapid.SampledFrom(s.all).Draw(t, "message"), released) },
			"pass":    func(t *rapid.T) { s.pass(time.Duration(rapid.IntRange(1, 12).Draw(t, "seconds")) * time.Second) },
			"start":   func(t *rapid.T) { start(t, anyTask.Draw(t, "task")) },
			"answer":  func(t *rapid.T) { s.answer(anyTask.Draw(t, "task"), answers.Draw(t, "answer")) },
			"":        s.check,
		})

		s.releaseAll(s.now)
		for range 2 * len(s.all) {
			for kind := range tasks {
				start(t, kind)
				s.answer(kind, nil)
			}
		}
		if s.check(t); len(s.held)+len(s.lanes) != 0 {
			t.Fatalf("%d messages and %d lanes are left after closing", len(s.held), len(s.lanes))
		}
	})
}

func (s *script) check(t *rapid.T) {
	counts := map[state]int{}
	for _, h := range s.all {
		counts[h.state]++
		if h.state == out && !s.now.Before(h.expires) {
			t.Fatalf("%s is visible, and still out", h.id)
		}
		if h.state == buffered && h.claim.lease.Recalled() {
			t.Fatalf("%s would be delivered under a recalled lease", h.id)
		}
		if h.state == gone || !h.pending[remove] {
			continue
		}
		if first := slices.IndexFunc(h.claim.messages, func(h *held) bool { return h.state == acked }); h.claim.messages[first] != h {
			t.Fatalf("the delete of %s passes that of %s", h.id, h.claim.messages[first].id)
		}
	}
	if s.feed.buffered != counts[buffered] || s.feed.bytes != counts[buffered] || s.unsettled != counts[acked] || len(s.held) != len(s.all)-counts[gone] {
		t.Fatalf("the counts are off: %v", counts)
	}
}
