// Package running carries the attempt in progress through a handler's context.
package running

import (
	"context"

	"github.com/ferry/ferry/message"
)

// An Attempt is one call of a handler.
type Attempt struct {
	// ID and Headers are the message's as it arrived, whatever the handler does to its copy.
	ID      string
	Headers message.Headers

	// Key is the idempotency key, or empty.
	Key string
}

type contextKey struct{}

// IsKey reports whether a context that carries an attempt is to answer key with it.
func IsKey(key any) bool { return key == contextKey{} }

// With returns a context that carries a.
func With(ctx context.Context, a *Attempt) context.Context {
	return context.WithValue(ctx, contextKey{}, a)
}

// From returns the attempt that ctx carries, or nil.
func From(ctx context.Context) *Attempt {
	a, _ := ctx.Value(contextKey{}).(*Attempt)
	return a
}

type batchKey struct{}

// WithBatch returns a context that carries the attempt of each message that a
// batch handler is given.
func WithBatch(ctx context.Context, attempts map[*message.Message]*Attempt) context.Context {
	return context.WithValue(ctx, batchKey{}, attempts)
}

// For returns a context that carries m's attempt, if m is of ctx's batch.
func For(ctx context.Context, m *message.Message) context.Context {
	attempts, _ := ctx.Value(batchKey{}).(map[*message.Message]*Attempt)
	if a := attempts[m]; a != nil {
		return With(ctx, a)
	}
	return ctx
}
