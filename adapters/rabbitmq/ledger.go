package rabbitmq

import (
	"cmp"
	"slices"
	"time"
)

// A ledger lists a channel's deliveries that the server holds unacked, in tag
// order. The server closes a channel that settles a tag twice, so every ack
// and nack comes from here.
type ledger struct {
	entries []entry
	held    int // entries in the state of that name
	acked   int
}

type entry struct {
	tag    uint64
	since  time.Time
	state  entryState
	passed bool // takeOverdue has left it once
}

type entryState uint8

const (
	held      entryState = iota // read ahead, or with the caller
	acked                       // the server has yet to be told
	abandoned                   // to go back to the queue
)

func (l *ledger) add(tag uint64, now time.Time) {
	l.entries = append(l.entries, entry{tag: tag, since: now})
	l.held++
}

// mark moves a held entry to another state, and ignores any other tag.
func (l *ledger) mark(tag uint64, state entryState) {
	i, found := slices.BinarySearchFunc(l.entries, tag, func(e entry, tag uint64) int { return cmp.Compare(e.tag, tag) })
	if !found || l.entries[i].state != held {
		return
	}
	l.entries[i].state = state
	l.held--
	if state == acked {
		l.acked++
	}
}

// age returns how long the oldest entry has been unacked.
func (l *ledger) age(now time.Time) time.Duration {
	if len(l.entries) == 0 {
		return 0
	}
	return now.Sub(l.entries[0].since)
}

// takeLeading removes the acked entries that come before any other. One ack with
// multiple set covers them, up to through if that is not 0.
func (l *ledger) takeLeading() (through uint64) {
	for l.acked > 0 && l.entries[0].state == acked {
		through, l.entries = l.entries[0].tag, l.entries[1:]
		l.acked--
	}
	return through
}

// takeAcked removes the acked entries, each of which needs an ack of its own.
func (l *ledger) takeAcked() []uint64 {
	if l.acked == 0 {
		return nil
	}
	l.acked = 0
	return l.take(func(e entry) bool { return e.state == acked })
}

// takeOverdue is takeAcked for those that were already acked at its last call.
func (l *ledger) takeOverdue() []uint64 {
	if l.acked == 0 {
		return nil
	}
	tags := l.take(func(e entry) bool { return e.passed })
	l.acked -= len(tags)
	for i := range l.entries {
		l.entries[i].passed = l.entries[i].state == acked
	}
	return tags
}

func (l *ledger) takeAbandoned() []uint64 {
	return l.take(func(e entry) bool { return e.state == abandoned })
}

func (l *ledger) take(wanted func(entry) bool) (tags []uint64) {
	l.entries = slices.DeleteFunc(l.entries, func(e entry) bool {
		if wanted(e) {
			tags = append(tags, e.tag)
		}
		return wanted(e)
	})
	return tags
}
