package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
	"github.com/ferry/ferry/producer/internal/outgoing"
)

// A fate is what a round did with a row.
type fate uint8

const (
	unsent    fate = iota
	confirmed      // by the broker
	failed         // for now, or with an unknown outcome
	refused        // for good
)

type result struct {
	entry
	message message.Message
	fate    fate
	err     error
}

// send publishes what it can of a batch, which is in order of seq.
//
// A row is sent only when the row before it in its lane is confirmed or was gone
// when the batch was read. A broker may refuse one message of a call and store
// the next, so each call, or wave, has one row of a lane at most. No wave begins
// after the slice of time, so that a busy key delays the others little.
func send(ctx context.Context, p Publisher, batch []entry, timeout, slice time.Duration) []result {
	results := make([]result, len(batch))
	next := map[int64]*result{} // by the seq of the row before
	var wave []*result
	for i, e := range batch {
		results[i].entry = e
		if e.previous.Valid {
			next[e.previous.Int64] = &results[i]
		} else {
			wave = append(wave, &results[i])
		}
	}
	for start, n := time.Now(), 0; len(wave) > 0 && n < laneRows && ctx.Err() == nil; n++ {
		publish(ctx, p, slices.DeleteFunc(slices.Clone(wave), func(r *result) bool { return !r.open() }), timeout)
		var following []*result
		for _, r := range wave {
			if r.fate == confirmed && next[r.seq] != nil && time.Since(start) < slice {
				following = append(following, next[r.seq])
			}
		}
		wave = following
	}
	return results
}

// open decodes the row's message, and reports whether it can be sent.
func (r *result) open() bool {
	if r.message, r.err = decode(r.stored); r.err == nil && outgoing.Validate(&r.message) != nil {
		r.err = errDamaged
	}
	if errors.Is(r.err, errDamaged) {
		r.fate = refused
	} else if r.err != nil {
		r.fate = failed
	}
	return r.err == nil
}

func publish(ctx context.Context, p Publisher, wave []*result, timeout time.Duration) {
	if len(wave) == 0 {
		return
	}
	msgs := make([]*message.Message, len(wave))
	for i, r := range wave {
		msgs[i] = &r.message
	}
	call, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := p.Publish(call, msgs...)
	each, itemised := errors.AsType[*producer.Error](err)
	itemised = itemised && len(each.Results) == len(wave)
	for i, r := range wave {
		if r.err = err; itemised {
			r.err = each.Results[i]
		}
		switch {
		case r.err == nil:
			r.fate = confirmed
		case (itemised || len(wave) == 1) && lasting(r.err):
			r.fate = refused
		case ctx.Err() == nil: // else the relay is stopping, which is no fault of the row
			r.fate = failed
		}
	}
}

// lasting reports whether err finds fault with the message itself. All else,
// such as a missing topic, queue or permission, may be mended at any time.
func lasting(err error) bool {
	return errors.Is(err, adapters.ErrTooLarge) || errors.Is(err, adapters.ErrInvalid)
}
