// Package running carries the attempt in progress through a handler's context.
package running

import (
	"context"

	"github.com/ferry/ferry/message"
)

// An Attempt is one call of a handler.
type Attempt struct {
	// Message is the message as it arrived, whatever the handler does to its copy.
	Message *message.Message

	// Key is the idempotency key, or empty.
	Key string
}

type contextKey struct{}

// With returns a context that carries a.
func With(ctx context.Context, a *Attempt) context.Context {
	return context.WithValue(ctx, contextKey{}, a)
}

// From returns the attempt that ctx carries, or nil.
func From(ctx context.Context) *Attempt {
	a, _ := ctx.Value(contextKey{}).(*Attempt)
	return a
}
