package message

import "context"

// A Handler does the work for a message. It is called concurrently.
//
// Its return value decides the outcome, and it never acknowledges anything.
// Nil is done, even after the timeout. An error or a panic is retried on the
// subscription's schedule and then dead-lettered; package retry has errors
// that steer this.
//
// The context ends at the subscription's timeout, when the message passes to
// another consumer, or when a shutdown runs out of time. An error returned
// after one of the last two spends no attempt.
type Handler interface {
	Handle(ctx context.Context, m *Message) error
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func(ctx context.Context, m *Message) error

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, m *Message) error { return f(ctx, m) }

// Middleware wraps a [Handler]. It runs once an attempt, inside the timeout
// and the dedupe claim.
type Middleware func(Handler) Handler
