package consumer_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/retry"
)

func TestBodyThatCannotBeDecodedIsPermanent(t *testing.T) {
	var got int
	h := consumer.JSON(func(_ context.Context, v struct{ Cents int }, _ *message.Message) error {
		got = v.Cents
		return errBoom
	})
	if err := h.Handle(t.Context(), &message.Message{Body: []byte(`{"cents":7}`)}); got != 7 || !errors.Is(err, errBoom) || retry.IsPermanent(err) {
		t.Errorf("got %d and %v, want 7 and the handler's own error", got, err)
	}
	for _, body := range []string{"", "{", `{"cents":"7"}`} {
		if err := h.Handle(t.Context(), &message.Message{Body: []byte(body)}); !retry.IsPermanent(err) {
			t.Errorf("%q: got %v", body, err)
		}
	}
}

func TestMuxPicksByTypeAndNeverDropsAMessage(t *testing.T) {
	mux := consumer.Mux{"placed": message.HandlerFunc(succeed)}
	handle := func(typ string) error { return mux.Handle(t.Context(), &message.Message{Type: typ}) }
	if err := handle("paid"); !retry.IsPermanent(err) || !strings.Contains(err.Error(), `"paid"`) {
		t.Errorf("an unknown type gave %v", err)
	}
	mux["#"] = message.HandlerFunc(fail)
	if known, other := handle("placed"), handle("paid"); known != nil || !errors.Is(other, errBoom) {
		t.Errorf("got %v and %v", known, other)
	}
}
