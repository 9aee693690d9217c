package message_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry/ferry/message"
)

func ExampleMiddleware() {
	var logged message.Middleware = func(next message.Handler) message.Handler {
		return message.HandlerFunc(func(ctx context.Context, m *message.Message) error {
			err := next.Handle(ctx, m)
			fmt.Printf("%s, attempt %d: %v\n", m.ID, m.Attempt, err)
			return err
		})
	}
	charge := message.HandlerFunc(func(context.Context, *message.Message) error {
		return errors.New("the bank is down")
	})

	// A service passes logged to ferry.WithMiddleware.
	_ = logged(charge).Handle(context.Background(), &message.Message{ID: "order-1", Attempt: 1})
	// Output: order-1, attempt 1: the bank is down
}

func ExampleHeaders_Get() {
	headers := message.Headers{
		{Key: "via", Value: []byte("shop")},
		{Key: "via", Value: []byte("gateway")},
	}
	via, _ := headers.Get("via")
	_, hasTenant := headers.Get("tenant")
	fmt.Println(string(via), hasTenant)
	// Output: gateway false
}
