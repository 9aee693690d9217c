package open

import (
	"context"

	"github.com/ferry/ferry/idempotency"
)

// A StandIn is what package ferrytest puts in the place of a config's broker and
// store. The config is held to its policy all the same.
type StandIn struct {
	Broker FullBroker
	Store  idempotency.Store
}

type standInKey struct{}

// WithStandIn returns a context with which ferry.New opens neither.
func WithStandIn(ctx context.Context, s StandIn) context.Context {
	return context.WithValue(ctx, standInKey{}, s)
}

// StandInFrom returns the zero StandIn outside a test.
func StandInFrom(ctx context.Context) StandIn {
	s, _ := ctx.Value(standInKey{}).(StandIn)
	return s
}
