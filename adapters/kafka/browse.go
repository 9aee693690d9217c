package kafka

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/adapters"
)

// browseBytes is the size of a page of dead letters on the wire.
const browseBytes = 256 << 10

// DeadLetters reads the group's dead-letter topic from its oldest record to
// where it ended when the listing began. It joins no group and commits nothing.
func (b *Broker) DeadLetters(ctx context.Context, subscription string) iter.Seq2[adapters.Delivery, error] {
	return func(yield func(adapters.Delivery, error) bool) {
		if err := b.browse(ctx, subscription, func(d adapters.Delivery) bool { return yield(d, nil) }); err != nil {
			yield(adapters.Delivery{}, b.cluster.named(err))
		}
	}
}

func (b *Broker) browse(ctx context.Context, subscription string, yield func(adapters.Delivery) bool) error {
	if _, err := b.subscription(subscription); err != nil {
		return err
	}
	topic := deadLetterTopic(b.cfg, subscription).name
	l, err := b.cluster.describe(ctx, topic)
	if err != nil {
		return err
	}
	if err := l.topics[topic].err; err != nil {
		return err
	}
	var ends map[partition]int64
	partitions := l.partitions(topic)
	pages := &pager{cluster: b.cluster, layout: l, topic: topic}
	err = pages.persist(ctx, func(ctx context.Context) (err error) {
		ends, err = b.cluster.offsets(ctx, pages.layout, partitions, sarama.OffsetNewest)
		return err
	})
	if err != nil {
		return err
	}
	for _, p := range partitions {
		for next := int64(0); next < ends[p]; {
			var records []fetched
			if records, next, err = pages.read(ctx, p, next); err != nil {
				return fmt.Errorf("%w: reading %s: %w", adapters.ErrPartial, p, err)
			}
			for _, record := range records {
				if record.offset < ends[p] && !yield(record.delivery(p, "")) {
					return nil
				}
			}
		}
	}
	return nil
}

// A pager reads one topic through leader changes.
type pager struct {
	cluster *cluster
	layout  layout
	topic   string
}

// persist looks up the layout anew after each failure of f.
func (g *pager) persist(ctx context.Context, f func(context.Context) error) error {
	return persist(ctx, func(ctx context.Context) error {
		err := f(ctx)
		if err != nil {
			if l, err := g.cluster.describe(ctx, g.topic); err == nil {
				g.layout = l
			}
		}
		return err
	})
}

// read returns the next records, and the offset after them, which is past from.
func (g *pager) read(ctx context.Context, p partition, from int64) (records []fetched, next int64, err error) {
	next = from
	err = g.persist(ctx, func(ctx context.Context) error {
		leader, err := g.layout.leader(p)
		if err != nil {
			return err
		}
		req := g.cluster.newFetch(browseBytes, longPoll)
		req.MinBytes = 1
		req.AddBlock(p.topic, p.index, from, browseBytes, leader.epoch)
		res, err := g.cluster.fetch(ctx, leader.addr, req)
		if err != nil {
			return err
		}
		switch block := res.GetBlock(p.topic, p.index); {
		case block == nil:
		case block.Err == sarama.ErrOffsetOutOfRange: // older letters have expired
			oldest, err := g.cluster.offsets(ctx, g.layout, []partition{p}, sarama.OffsetOldest)
			if err != nil {
				return err
			}
			next = max(next, oldest[p])
		case block.Err != sarama.ErrNoError:
			return block.Err
		default:
			for batch := range committedBatches(block) {
				records = slices.AppendSeq(records, recordsFrom(batch, from))
				next = max(next, batch.LastOffset()+1)
			}
		}
		if next == from {
			return errNoProgress
		}
		return nil
	})
	return records, next, err
}

var errNoProgress = errors.New("the broker sent no records")
