package consumer

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/retry"
)

// Decode returns a handler that decodes the body first, with any decoder. A body
// that cannot be decoded goes to the dead letters at once.
func Decode[T any](decode func([]byte) (T, error), handle func(context.Context, T, *message.Message) error) message.Handler {
	return message.HandlerFunc(func(ctx context.Context, m *message.Message) error {
		v, err := decode(m.Body)
		if err != nil {
			return retry.Permanent(fmt.Errorf("decode the body as %T: %w", v, err))
		}
		return handle(ctx, v, m)
	})
}

// JSON is [Decode] with encoding/json.
func JSON[T any](handle func(context.Context, T, *message.Message) error) message.Handler {
	return Decode(func(body []byte) (T, error) {
		var v T
		err := json.Unmarshal(body, &v)
		return v, err
	}, handle)
}

// A Mux picks a handler by a message's exact Type. The one under "#" takes all
// other types. Without it they go to the dead letters at once; to drop them
// instead, set the subscription's types.
type Mux map[string]message.Handler

// Handle calls the handler for m's type.
func (mux Mux) Handle(ctx context.Context, m *message.Message) error {
	h := mux[m.Type]
	if h == nil {
		h = mux["#"]
	}
	if h == nil {
		return retry.Permanent(fmt.Errorf("no handler for type %q: add one to the Mux", m.Type))
	}
	return h.Handle(ctx, m)
}
