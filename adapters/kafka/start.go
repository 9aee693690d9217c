package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/config"
)

// pins remembers where the topics ended when a new group that starts at the
// latest was first seen. They serve when the position could not be committed at
// once: under verify, or in a group that has members. Any other partition with
// no commit starts at its oldest record, so one added later skips nothing.
type pins struct{ all sync.Map }

type pinKey struct {
	group     string
	topic     sarama.Uuid
	partition partition
}

// keep returns the first offset that was ever offered for key.
func (p *pins) keep(key pinKey, offset int64) int64 {
	kept, _ := p.all.LoadOrStore(key, offset)
	return kept.(int64)
}

func (p *pins) get(key pinKey) (int64, bool) {
	kept, ok := p.all.Load(key)
	if !ok {
		return 0, false
	}
	return kept.(int64), true
}

func (b *Broker) prepareStart(ctx context.Context, name string, sub config.Subscription) error {
	switch sub.Start {
	case config.StartLatest:
		return b.pinLatest(ctx, sub, true)
	case config.StartCommitted:
		return b.requireCommits(ctx, name, sub)
	default:
		return nil
	}
}

func (b *Broker) pinLatest(ctx context.Context, sub config.Subscription, store bool) error {
	group := &coordinator{cluster: b.cluster, group: sub.Group}
	return persist(ctx, func(ctx context.Context) error {
		l, topics, err := b.describeSources(ctx, sub)
		if err != nil {
			return err
		}
		if unread, err := unreadTopics(ctx, group, l, topics); err != nil || len(unread) == 0 {
			return err
		}
		ends, err := b.cluster.offsets(ctx, l, l.partitions(topics...), sarama.OffsetNewest)
		if err != nil {
			return err
		}
		// Asked again after the ends were read: then, of two processes that both
		// find no commit, neither has an end from after the other returned.
		unread, err := unreadTopics(ctx, group, l, topics)
		if err != nil {
			return err
		}
		commits := map[partition]commit{}
		for _, p := range l.partitions(unread...) {
			id := l.topics[p.topic].id
			start := checkpoint{position: b.pins.keep(pinKey{sub.Group, id, p}, ends[p]), epoch: -1}
			commits[p] = start.encode(id, 0)
		}
		if !store || len(commits) == 0 {
			return nil
		}
		_, err = group.store(ctx, identity{generation: noGeneration}, commits)
		if isAny(err, sarama.ErrUnknownMemberId, sarama.ErrIllegalGeneration, sarama.ErrRebalanceInProgress) {
			return nil // only its members may commit for a live group
		}
		return err
	})
}

func (b *Broker) requireCommits(ctx context.Context, name string, sub config.Subscription) error {
	group := &coordinator{cluster: b.cluster, group: sub.Group}
	return persist(ctx, func(ctx context.Context) error {
		l, topics, err := b.describeSources(ctx, sub)
		if err != nil {
			return err
		}
		unread, err := unreadTopics(ctx, group, l, topics)
		if err != nil {
			return err
		}
		if len(unread) == 0 {
			b.warnOfUncommitted(ctx, group, l, topics)
			return nil
		}
		return b.cfg.Problem("subscriptions."+name+".start", fmt.Sprintf(
			"group %s has no committed position in %v: check the group's name, or set start to earliest or latest", sub.Group, unread))
	})
}

// warnOfUncommitted is for a group that another client began at the newest record,
// which leaves its quiet partitions with no commit. They cannot be refused or
// skipped, since a partition that was added lately looks the same.
func (b *Broker) warnOfUncommitted(ctx context.Context, group *coordinator, l layout, topics []string) {
	commits, err := group.committed(ctx, l.partitions(topics...))
	bare := slices.DeleteFunc(l.partitions(topics...), func(p partition) bool { _, ok := commits[p]; return ok })
	if err != nil || len(bare) == 0 {
		return
	}
	ends, err := b.cluster.offsets(ctx, l, bare, sarama.OffsetNewest)
	if bare = slices.DeleteFunc(bare, func(p partition) bool { return ends[p] == 0 }); err == nil && len(bare) > 0 {
		b.log.Warn("some partitions have no commit, and are read from their oldest record", "group", group.group, "partitions", fmt.Sprint(bare))
	}
}

func (b *Broker) describeSources(ctx context.Context, sub config.Subscription) (layout, []string, error) {
	topics := names(sourceTopics(b.cfg, sub))
	l, err := b.cluster.describe(ctx, topics...)
	for _, topic := range topics {
		if err == nil {
			err = l.topics[topic].err
		}
	}
	return l, topics, err
}

// unreadTopics returns those in which the group has no commit at all.
func unreadTopics(ctx context.Context, group *coordinator, l layout, topics []string) ([]string, error) {
	commits, err := group.committed(ctx, l.partitions(topics...))
	read := map[string]bool{}
	for p := range commits {
		read[p.topic] = true
	}
	return slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return read[topic] }), err
}
