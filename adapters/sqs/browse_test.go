package sqs

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/ferry/ferry/adapters"
)

func (r *rig) withLetters(n int) *Broker {
	b := r.provisioned()
	r.send(b, routed(adapters.ToDeadLetters, orders(n)...)...)
	return b
}

// hide does what a listing that is then killed would have done.
func (r *rig) hide(p *place, n, seconds int32) {
	must(r.sqs.ReceiveMessage(r.Context(), &sqs.ReceiveMessageInput{QueueUrl: r.url(p), MaxNumberOfMessages: n, VisibilityTimeout: seconds}))(r.T)
	if _, hidden := r.depth(p); hidden == 0 {
		r.Fatal("nothing is hidden")
	}
}

func TestNoLetterIsHiddenWhileTheCallerReads(t *testing.T) {
	r := plain(t)
	b := r.withLetters(35)
	n := 0
	for _, err := range b.DeadLetters(r.Context(), "billing") {
		r.ok(err)
		if n++; n == 1 {
			r.wantDepth(billing(b).dead, 35, 0)
		}
	}
	if n != 35 {
		t.Errorf("got %d letters, want 35", n)
	}
}

func TestTwoListingsAtOnceAreBothComplete(t *testing.T) {
	r := plain(t)
	first := r.withLetters(120)
	var all sync.WaitGroup
	for _, b := range []*Broker{first, r.provisioned()} {
		all.Go(func() {
			if got, err := r.letters(b); len(got) != 120 || err != nil {
				t.Errorf("got %d letters and %v, want 120", len(got), err)
			}
		})
	}
	all.Wait()
	r.wantDepth(billing(first).dead, 120, 0)
}

func TestAListingWaitsForWhatAKilledOneHid(t *testing.T) {
	r := plain(t)
	b := r.withLetters(15)
	b.timing.browse = 4 * time.Second
	r.hide(billing(b).dead, 10, 4)
	if got, err := r.letters(b); len(got) != 15 || err != nil {
		t.Errorf("got %d letters and %v, want 15", len(got), err)
	}
}

func TestAListingIsPartialIfLettersStayHidden(t *testing.T) {
	r := plain(t)
	b := r.withLetters(5)
	b.timing.browse = 3 * time.Second
	r.hide(billing(b).dead, 2, 600)
	if got, err := r.letters(b); len(got) != 3 || !errors.Is(err, adapters.ErrPartial) {
		t.Errorf("got %d letters and %v, want 3 and a partial listing", len(got), err)
	}
}

func TestAListingIsPartialAtItsBound(t *testing.T) {
	r := plain(t)
	b := r.withLetters(25)
	dead := billing(b).dead
	l := &listing{letters: map[string]adapters.Delivery{}, sent: map[string]time.Time{}, bytes: maxListedBytes - 20}
	if err := b.list(r.Context(), billing(b), l); len(l.letters) > 5 || !errors.Is(err, adapters.ErrPartial) {
		t.Errorf("got %d letters and %v, want a partial listing", len(l.letters), err)
	}
	r.wantDepth(dead, 25, 0)
}

func TestAListingThatFailsSaysSo(t *testing.T) {
	r := plain(t)
	b := r.withLetters(1)
	r.proxy.DropAnswer("ReceiveMessage", 100)
	if _, err := r.letters(b); err == nil || !strings.Contains(err.Error(), "ReceiveMessage") {
		t.Errorf("got %v", err)
	}
}

func TestASweepEndsWhenLettersOnlyComeAgain(t *testing.T) {
	w := &sweep{began: time.Now(), expected: 2, sent: map[string]time.Time{}}
	for _, over := range []bool{false, true} {
		if w.saw([]*held{{id: "slow"}}, nil); w.over != over {
			t.Fatalf("over is %v", w.over)
		}
	}
}

func TestASweepDoesNotChaseNewLetters(t *testing.T) {
	began := time.Now()
	w := &sweep{began: began, expected: 2, sent: map[string]time.Time{}}
	for _, step := range []struct {
		id   string
		age  time.Duration
		over bool
	}{{"new", -time.Second, false}, {"old", time.Hour, false}, {"newer", -time.Minute, true}} {
		if w.saw([]*held{{id: step.id, sent: began.Add(-step.age)}}, nil); w.over != step.over {
			t.Fatalf("after %s, over is %v", step.id, w.over)
		}
	}
}

func TestListingCreatesNothing(t *testing.T) {
	r := plain(t)
	for range 2 {
		_, err := r.letters(r.broker())
		wantError(t, err, "-dlq does not exist")
	}
}
