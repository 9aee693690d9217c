package local

import (
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/ferry/ferry/adapters"
)

func TestALookCountsWhatIsHeldAndDatesTheFirstUnfinished(t *testing.T) {
	t.Parallel()
	b := open(t, billing(newPath(t)))
	start := time.Now().Add(-time.Hour)
	batch := orders("a1", "a2", "b1")
	for i := range batch {
		batch[i].Message.Time = start.Add(time.Duration(i) * time.Minute)
	}
	send(t, b, batch)
	shows := func(messages int64, oldest time.Duration) {
		t.Helper()
		var got adapters.Backlog
		await(t, "the count", func() bool {
			var err error
			got, err = b.Backlog(t.Context(), "billing")
			check(t, err)
			return *got.Messages == messages
		})
		if got.Oldest == nil || !got.Oldest.Equal(start.Add(oldest)) {
			t.Errorf("the oldest of %d is from %v, want %v", messages, got.Oldest, start.Add(oldest))
		}
		if got.Arrived != nil || got.Members != nil || got.Idle != nil || got.Retention != nil {
			t.Errorf("it gives a figure that the file lacks: %+v", got)
		}
	}
	shows(3, 0)
	s := subscribe(t, b)
	held := expect(t, s, "a1", "b1")
	shows(3, 0) // held, and older than what is free
	ack(t, s, held[0])
	shows(2, time.Minute) // free, and older than what is held
}

func TestAMessageDatedInTheFutureHasNoAge(t *testing.T) {
	t.Parallel()
	b := open(t, billing(newPath(t)))
	batch := orders("a1")
	batch[0].Message.Time = time.Now().Add(time.Hour)
	send(t, b, batch)
	got, err := b.Backlog(t.Context(), "billing")
	check(t, err)
	if got.Oldest != nil || *got.Messages != 1 {
		t.Errorf("the oldest of %d is from %v", *got.Messages, got.Oldest)
	}
}

// looks returns the error of each of the gauge's methods.
func looks(t *testing.T, b *Broker) []error {
	_, backlog := b.Backlog(t.Context(), "billing")
	_, dead := b.CountDeadLetters(t.Context(), "billing")
	_, topic := b.TopicBacklog(t.Context(), "orders", "billing")
	return []error{backlog, dead, topic}
}

func TestALookNeedsNoWriteLock(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	send(t, open(t, billing(path)), orders("a1"))
	o := inspect(t, path)
	o.exec(`BEGIN IMMEDIATE`)
	defer o.exec(`ROLLBACK`)
	b := open(t, billing(path))
	check(t, errors.Join(append(looks(t, b), b.Ping(t.Context()))...))
}

func TestALookMakesNoFile(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	cfg := billing(path)
	b := open(t, cfg)
	for _, err := range looks(t, b) {
		wantError(t, err, path, "no broker there")
	}
	check(t, b.Ping(t.Context()))
	cfg.Topology = "verify"
	wantError(t, open(t, cfg).Ping(t.Context()), path, "no broker there")
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the file: %v", err)
	}
}

func TestALookAtADeletedFileFails(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	b := open(t, billing(path))
	send(t, b, orders("a1"))
	check(t, os.Remove(path))
	for _, err := range append(looks(t, b), b.Ping(t.Context())) {
		wantError(t, err, path, "deleted")
	}
}
