package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/retry"
)

type order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Cents    int64  `json:"cents"`
	Card     string `json:"card,omitempty"`
}

var identifier = regexp.MustCompile(`^[\w.-]{1,64}$`)

func (o order) check() error {
	switch {
	case !identifier.MatchString(o.ID) || !identifier.MatchString(o.Customer):
		return errors.New("id and customer must each be 1 to 64 letters, digits, dots, dashes or underscores")
	case o.Cents <= 0:
		return errors.New("cents must be above 0")
	}
	return nil
}

const (
	maxOrderBytes  = 16 << 10
	publishTimeout = 5 * time.Second
)

// intake answers 202 only once the broker has the order.
type intake struct {
	client *ferry.Client
	log    *slog.Logger
}

func (in intake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxOrderBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		http.Error(w, "an order is at most 16 KiB", http.StatusRequestEntityTooLarge)
		return
	}
	var o order
	if err == nil {
		err = json.Unmarshal(body, &o)
	}
	if err == nil {
		err = o.check()
	}
	if err != nil {
		http.Error(w, "not an order: "+err.Error(), http.StatusBadRequest)
		return
	}

	ctx, cancel := context.WithTimeout(r.Context(), publishTimeout)
	defer cancel()
	// A publish that fails may have arrived all the same. With an id made from the
	// caller's own, the repeat is a duplicate, and is charged once.
	m := &ferry.Message{ID: "placed-" + o.ID, Topic: "orders", Type: "order.placed", Key: []byte(o.Customer), Body: body}
	if err := in.client.Publish(ctx, m); err != nil {
		in.log.ErrorContext(ctx, "an order could not be published", "order", o.ID, "error", err)
		w.Header().Set("Retry-After", "5")
		http.Error(w, "the order may not have been taken: send it again with the same id", http.StatusServiceUnavailable)
		return
	}
	w.WriteHeader(http.StatusAccepted)
	_, _ = io.WriteString(w, "accepted\n") // the caller has left
}

type billing struct{ log *slog.Logger }

func (b billing) handle(ctx context.Context, o order, m *ferry.Message) error {
	err := b.charge(ctx, idempotency.Key(ctx), o)
	if errors.Is(err, errDeclined) {
		return retry.Permanent(err) // to the dead letters, and not held against the breaker
	}
	if err == nil {
		b.log.InfoContext(ctx, "billed", "order", o.ID, "cents", o.Cents, "attempt", m.Attempt)
	}
	return err
}

var errDeclined = errors.New("the card was declined")

// charge plays a payment provider, which takes a key so as to drop a repeat. The
// card picks what it does.
func (b billing) charge(ctx context.Context, key string, o order) error {
	b.log.DebugContext(ctx, "charging", "key", key)
	switch o.Card {
	case "declined":
		return errDeclined
	case "unreachable":
		return errors.New("the payment provider is unreachable")
	case "hanging":
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}
