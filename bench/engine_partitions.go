package main

import (
	"context"
	"runtime"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/bench/internal/harness"
	engine "github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
)

// partitioned gives the memory broker what the engine sees of partitions: a lease for
// each. Every delivery is of another than the last, which is the worst case.
type partitioned struct {
	adapters.Broker
	partitions int
}

func (p partitioned) Subscribe(ctx context.Context, name string) (adapters.Source, error) {
	source, err := p.Broker.Subscribe(ctx, name)
	return &partitionedSource{Source: source, leases: make([]adapters.Lease, p.partitions)}, err
}

type partitionedSource struct {
	adapters.Source
	leases []adapters.Lease
	own    *adapters.Lease // the memory source's only one
}

func (s *partitionedSource) Receive(ctx context.Context, batch []adapters.Delivery, maxBytes int) (int, error) {
	n, err := s.Source.Receive(ctx, batch, maxBytes)
	for i := range batch[:n] {
		d := &batch[i]
		if s.own == nil {
			s.own = d.Receipt.Lease
		}
		d.Message.Origin.Partition = int32(d.Receipt.Tag % uint64(len(s.leases)))
		d.Receipt.Lease = &s.leases[d.Message.Origin.Partition]
	}
	return n, err
}

func (s *partitionedSource) Ack(ctx context.Context, receipts []adapters.Receipt) error {
	own := make([]adapters.Receipt, len(receipts))
	for i, r := range receipts {
		own[i] = adapters.Receipt{Lease: s.own, Tag: r.Tag}
	}
	return s.Source.Ack(ctx, own)
}

// engineOnPartitions is engineAlone, composed by hand.
func engineOnPartitions(partitions int) func(context.Context, *harness.Job, *harness.Meter) error {
	return func(ctx context.Context, job *harness.Job, meter *harness.Meter) error {
		cfg := ferryConfig("memory://", noStore, job, 0)
		broker, err := memory.New(cfg, memory.Options{})
		if err != nil {
			return err
		}
		if err := broker.Provision(ctx); err != nil {
			return err
		}
		p, err := producer.New(cfg, broker, producer.Options{})
		if err != nil {
			return err
		}
		err = inBatches(2, 1000, 0, job.Messages, func(first, end int) error { return p.Publish(ctx, newMessages(job.Topic, first, end)...) })
		if err != nil {
			return err
		}
		runtime.GC()
		c, err := engine.New(cfg, partitioned{broker, partitions}, engine.Options{})
		if err != nil {
			return err
		}
		err = c.Handle(subscription, message.HandlerFunc(func(_ context.Context, m *message.Message) error {
			meter.Handled(harness.Seq(m.Body))
			return nil
		}))
		if err != nil {
			return err
		}
		ctx, cancel := untilDone(ctx, meter)
		defer cancel()
		return c.Run(ctx)
	}
}
