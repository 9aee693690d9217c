package ferrytest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/enforce"
	"github.com/ferry/ferry/internal/wire"
)

// Handlers that publish more than this in one call of the kit's, for so many
// messages that were waiting, are taken to be feeding each other for ever.
var loopBase, loopFactor = 10_000, 100

// A broker is the one in memory, passing for the config's. It tells the journal
// what goes through it, and forgets what a doomed process says.
type broker struct {
	*memory.Broker
	*journal
	judged config.Config
}

func newBroker(cfg config.Config, j *journal) (*broker, error) {
	own := cfg
	own.Broker, own.Topology = "memory://", config.TopologyCreate
	inner, err := memory.New(own, memory.Options{})
	return &broker{Broker: inner, journal: j, judged: cfg}, err
}

// Sealed has the policy judge the service's kind of broker, not this one.
func (b *broker) Sealed() enforce.Sealed { return enforce.Seal(b.judged) }

// Close does nothing, since an admin takes this for an adapter of its own.
func (b *broker) Close(context.Context) error { return nil }

// deliver publishes for the test.
func (b *broker) deliver(ctx context.Context, batch []adapters.Outgoing) (added []*record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Broker.Send(ctx, batch)
	for _, out := range batch {
		if out.Err == nil {
			m := clone(out.Message)
			m.Time = cmp.Or(m.Time, time.Now())
			added = append(added, b.add(m)...)
		}
	}
	return added
}

func (b *broker) Send(ctx context.Context, batch []adapters.Outgoing) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Copies are of one subscription, and never share a batch with what is published.
	if len(batch) == 0 || batch[0].Route != adapters.ToTopic && batch[0].Subscription == b.doom.subscription {
		return
	}
	if b.allowed < 0 {
		b.fault = cmp.Or(b.fault, fmt.Sprintf("handlers keep publishing to %s, over %d messages so far: "+
			"see that none publishes to a topic that leads back to itself, or test with fewer", batch[0].Message.Topic, loopBase))
		return
	}
	b.Broker.Send(ctx, batch)
	for _, out := range batch {
		if out.Route == adapters.ToTopic && out.Err == nil {
			m := clone(out.Message)
			if b.sent = append(b.sent, m); len(b.add(m)) > 0 {
				b.allowed--
			}
		}
	}
}

func (b *broker) Subscribe(ctx context.Context, subscription string) (adapters.Source, error) {
	inner, err := b.Broker.Subscribe(ctx, subscription)
	if err != nil {
		return nil, err
	}
	return &source{Source: inner, journal: b.journal, subscription: subscription}, nil
}

type source struct {
	adapters.Source
	journal      *journal
	subscription string
}

func (s *source) Receive(ctx context.Context, batch []adapters.Delivery, maxBytes int) (int, error) {
	n, err := s.Source.Receive(ctx, batch, maxBytes)
	for _, d := range batch[:n] {
		origin := d.Message.Origin
		if state := wire.ParseState(d.State); state != nil {
			origin = state.Origin
		}
		s.journal.arrive(s.subscription, &d.Message, origin)
	}
	return n, err
}

func (s *source) Ack(ctx context.Context, receipts []adapters.Receipt) error {
	if s.journal.isDoomed(s.subscription) {
		return nil
	}
	return s.Source.Ack(ctx, receipts)
}
