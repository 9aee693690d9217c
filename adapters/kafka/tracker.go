package kafka

import (
	"cmp"
	"slices"
)

// A span is the offsets from one up to, but not including, another.
type span struct{ from, to int64 }

// A tracker knows which of a partition's records are finished. It remembers
// only the unfinished ones, so that it stays small behind a stuck record, and
// so that offsets which were never delivered hold nothing up.
type tracker struct {
	next  int64  // the first offset that has not been read
	open  []slot // ascending; the first is unfinished
	done  int    // finished slots that are still in open
	ahead []span // finished under an earlier owner, from next on
	epoch int32  // the highest leader epoch of any record accounted for
}

type slot struct {
	offset int64
	done   bool
}

// resume returns the tracker of an owner that starts from a checkpoint.
func resume(c checkpoint) tracker {
	return tracker{next: c.position, ahead: slices.Clone(c.finished), epoch: c.epoch}
}

// read takes in a record at or after next, and reports whether to deliver it.
func (t *tracker) read(offset int64, epoch int32) bool {
	if epoch > t.epoch {
		// No earlier owner saw this leader's records. If they lie among the
		// finished ones, the log was cut back and written anew.
		t.ahead, t.epoch = nil, epoch
	}
	t.advance(offset)
	finished := len(t.ahead) > 0 && t.ahead[0].from == offset
	if !finished {
		t.open = append(t.open, slot{offset: offset})
	}
	t.advance(offset + 1)
	return !finished
}

// advance notes that there is nothing more to deliver below next.
func (t *tracker) advance(next int64) {
	t.next = max(t.next, next)
	for len(t.ahead) > 0 && t.ahead[0].to <= t.next {
		t.ahead = t.ahead[1:]
	}
	if len(t.ahead) > 0 {
		t.ahead[0].from = max(t.ahead[0].from, t.next)
	}
}

// skip moves past records that were deleted unread.
func (t *tracker) skip(oldest int64) {
	t.ahead = nil
	t.advance(oldest)
}

// finish reports whether the offset was delivered and unfinished.
func (t *tracker) finish(offset int64) bool {
	i, found := t.find(offset)
	if !found || t.open[i].done {
		return false
	}
	t.open[i].done = true
	t.done++
	for len(t.open) > 0 && t.open[0].done {
		t.open = t.open[1:]
		t.done--
	}
	if t.done > len(t.open)/2 {
		t.open, t.done = slices.DeleteFunc(t.open, func(s slot) bool { return s.done }), 0
	}
	return true
}

func (t *tracker) find(offset int64) (int, bool) {
	if len(t.open) > 0 { // mostly there are no gaps
		if i := offset - t.open[0].offset; i >= 0 && i < int64(len(t.open)) && t.open[i].offset == offset {
			return int(i), true
		}
	}
	return slices.BinarySearchFunc(t.open, offset, func(s slot, offset int64) int { return cmp.Compare(s.offset, offset) })
}

// checkpoint says where another owner should start, and what it may skip.
func (t *tracker) checkpoint() checkpoint {
	c := checkpoint{position: t.next, epoch: t.epoch}
	add := func(s span) {
		if last := len(c.finished) - 1; last >= 0 && c.finished[last].to == s.from {
			c.finished[last].to = s.to
		} else if s.from < s.to {
			c.finished = append(c.finished, s)
		}
	}
	if len(t.open) > 0 {
		c.position = t.open[0].offset
		from := c.position
		for _, s := range t.open {
			if !s.done {
				add(span{from, s.offset})
				from = s.offset + 1
			}
		}
		add(span{from, t.next})
	}
	for _, s := range t.ahead {
		add(s)
	}
	return c
}
