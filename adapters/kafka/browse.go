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

// browseBytes is how much of a topic is fetched at once.
const browseBytes = 1 << 20

var errStopped = errors.New("the caller stopped")

// DeadLetters yields the unresolved letters in the group's dead-letter topic, up
// to where it ended when the listing began. It joins no group and commits nothing.
func (b *Broker) DeadLetters(ctx context.Context, subscription string) iter.Seq2[adapters.Delivery, error] {
	return func(yield func(adapters.Delivery, error) bool) {
		err := b.VisitDeadLetters(ctx, subscription, "", func(page adapters.Page) error {
			for _, d := range page.Letters {
				if !yield(d, nil) {
					return errStopped
				}
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(adapters.Delivery{}, err)
		}
	}
}

// A snapshot is a topic's records as of one moment.
type snapshot struct {
	pager
	id           string
	partitions   []partition
	oldest, ends map[partition]int64
}

func (c *cluster) snapshot(ctx context.Context, topic string) (*snapshot, error) {
	l, err := c.describe(ctx, topic)
	if err != nil {
		return nil, err
	}
	if err := l.topics[topic].err; err != nil {
		return nil, err
	}
	s := &snapshot{pager: pager{cluster: c, layout: l, topic: topic}, id: l.topics[topic].id.String(), partitions: l.partitions(topic)}
	return s, s.persist(ctx, func(ctx context.Context) (err error) {
		if s.ends, err = c.offsets(ctx, s.layout, s.partitions, sarama.OffsetNewest); err == nil {
			s.oldest, err = c.offsets(ctx, s.layout, s.partitions, sarama.OffsetOldest)
		}
		return err
	})
}

// scan calls f with the records from one offset up to another, a fetch at a time.
func (s *snapshot) scan(ctx context.Context, p partition, from, to int64, f func([]fetched) error) error {
	for from < to {
		records, next, err := s.read(ctx, p, from)
		if t := s.layout.topics[s.topic]; t.err == nil && t.id.String() != s.id {
			err = errors.New("the topic was deleted and made anew")
		}
		if err != nil {
			return fmt.Errorf("%w: reading %s: %w", adapters.ErrPartial, p, err)
		}
		if err := f(slices.DeleteFunc(records, func(r fetched) bool { return r.offset >= to })); err != nil {
			return err
		}
		from = next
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
