// Package deadletter reads the messages that a group gave up on, with the
// record of why.
package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/route"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
)

// A Letter is a dead message and its failure context. Text that did not fit
// ends in "…[cut]".
type Letter struct {
	// ID names the letter. A message that dies twice has two.
	ID string

	// Message is the original, as its handler saw it.
	Message message.Message

	// Group is the broker's name for the group that gave up.
	Group string

	Reason Reason

	// Error and ErrorType are the last failure's. Stack is set after a panic.
	Error, ErrorType, Stack string

	// Attempts is how many were spent. History has the first and the latest of
	// them, ten at most.
	Attempts int
	History  []Failure

	FirstFailure, LastFailure time.Time

	// IdempotencyKey is empty if the message had none.
	IdempotencyKey string

	// Host is where the last attempt ran.
	Host string

	// TraceID is from the message's traceparent header.
	TraceID string

	// Replays is how often the message had been sent back before.
	Replays int
}

// A Failure is one failed attempt.
type Failure struct {
	Attempt     int
	Time        time.Time
	Error, Type string
}

// A Reason is why a message is dead. Later versions may add more.
type Reason string

// The values of [Reason].
const (
	Exhausted = Reason(wire.Exhausted) // every attempt failed
	Permanent = Reason(wire.Permanent) // no retry could have helped
	Crashed   = Reason(wire.Crashed)   // it killed the process

	// Unknown is a letter without context: it had no room for any, or something
	// other than Ferry put it there.
	Unknown Reason = "unknown"
)

// ErrPartial ends a listing that the broker could not complete.
var ErrPartial = adapters.ErrPartial

// List yields a subscription's dead letters, and consumes nothing. A letter
// that a crash caused to be written twice comes once. An error is the last
// thing yielded.
func List(ctx context.Context, cfg config.Config, broker adapters.Broker, subscription string) iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		if err := list(ctx, cfg, broker, subscription, yield); err != nil {
			yield(Letter{}, err)
		}
	}
}

func list(ctx context.Context, cfg config.Config, broker adapters.Broker, subscription string, yield func(Letter, error) bool) error {
	cfg, err := cfg.Resolve()
	if err != nil {
		return err
	}
	sub, err := route.Subscription(cfg, subscription)
	if err != nil {
		return err
	}
	browser, ok := broker.(adapters.Browser)
	if !ok {
		return errors.New("this broker cannot list dead letters")
	}
	seen := map[string]bool{}
	for d, err := range browser.DeadLetters(ctx, subscription) {
		if err != nil {
			return fmt.Errorf("dead letters of %s: %w", subscription, err)
		}
		letter := read(cfg, sub, &d)
		if letter.Reason != Unknown && seen[letter.ID] {
			continue
		}
		seen[letter.ID] = true
		if !yield(letter, nil) {
			break
		}
	}
	return nil
}

func read(cfg config.Config, sub config.Subscription, d *adapters.Delivery) Letter {
	letter := Letter{Message: d.Message, Group: sub.Group, Reason: Unknown}
	state := wire.ParseState(d.State)
	if state == nil || state.Reason == "" {
		// Its own place and content are all that can name it. A retry copy that
		// the broker itself gave up on still has its history.
		letter.ID = uuid.NewSHA1(uuid.Nil, fmt.Append(slices.Clip(d.Message.Body), d.Message.Origin, d.Message.ID)).String()
	} else {
		letter.ID, letter.Reason = state.ID, Reason(state.Reason)
	}
	if state == nil {
		letter.Message.ID = cmp.Or(d.Message.ID, d.ForeignID)
		if len(sub.Topics) == 1 {
			letter.Message.Topic = sub.Topics[0]
		}
		return letter
	}

	letter.Message.Topic = route.Logical(cfg, sub, state.Topic)
	letter.Message.Origin, letter.Message.Attempt = state.Origin, state.Attempts
	letter.Group, letter.Attempts, letter.Replays = state.Group, state.Attempts, state.Replays
	letter.IdempotencyKey, letter.Host, letter.TraceID = state.Key, state.Host, state.TraceID
	last := state.Last()
	letter.Error, letter.ErrorType, letter.LastFailure, letter.Stack = last.Error, last.Type, last.Time, state.Stack
	for _, f := range state.History {
		letter.History = append(letter.History, Failure(f))
	}
	if len(state.History) > 0 {
		letter.FirstFailure = state.History[0].Time
	}
	return letter
}
