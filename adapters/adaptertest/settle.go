package adaptertest

import (
	"context"
	"slices"
	"time"

	"github.com/ferry/ferry/adapters"
)

func ackedIsGone(c *check) {
	b := c.open(c.cfg)
	c.holding(everything)
	first := c.join(b, billing)
	// One key puts them in one partition, where a position alone cannot say which
	// are done.
	batch := append(c.batch(adapters.ToTopic, series("m", 7)...), c.batch(adapters.ToGroup, series("retry", 2)...)...)
	for i := range batch {
		batch[i].Message.Key = []byte("one key")
	}
	c.send(b, batch)
	first.await(c.labels(batch)...)
	done := []string{"m-6", "m-3", "retry-1", "m-0", "m-4"}
	for _, label := range done {
		first.settle(acked, labelled(label))
	}
	first.leave()

	second := c.join(c.open(c.cfg), billing)
	second.await("m-1", "m-2", "m-5", "retry-0")
	second.never("it was acked and Close succeeded", done...)
}

func unackedComesBack(c *check) {
	b := c.open(c.cfg)
	c.holding(everything)
	first := c.join(b, billing)
	batch := append(c.batch(adapters.ToTopic, "kept", "released"), c.batch(adapters.ToGroup, "kept retry", "released retry")...)
	c.send(b, batch)
	before := first.await(c.labels(batch)...)
	first.halt()
	first.settle(returned, labelled("released", "released retry"))
	first.leave()

	after := c.join(b, billing).await(c.labels(batch)...)
	for i, label := range c.labels(batch) {
		again := after[label]
		c.compare(&again.Delivery, &batch[i])
		if again.First {
			c.errorf("%q claims to be First on its second delivery", label)
		}
		if again.ForeignID != before[label].ForeignID {
			c.errorf("%q came back with ForeignID %q, and had %q", label, again.ForeignID, before[label].ForeignID)
		}
	}
}

func staleReceipts(c *check) {
	b := c.open(c.cfg)
	c.holding(everything)
	labels := series("m", 4)
	first := c.join(b, billing)
	c.publish(b, labels...)
	first.await(labels...)
	stale := first.leave()
	if len(stale) < len(labels) {
		c.fatalf("the only member had a lease recalled")
	}
	for _, r := range stale {
		r.Lease.Lose()
	}

	// The second member's tags are likely to be the first one's again, as they are
	// after a reconnect.
	second := c.join(b, billing)
	second.await(labels...)
	for i, settle := range []func(context.Context, []adapters.Receipt) error{first.Ack, first.Release, second.Ack, second.Release} {
		_ = c.call("settling a stale receipt", func(ctx context.Context) error { return settle(ctx, stale[i:i+1]) })
	}
	c.publish(b, "later")
	second.await("later")
	time.Sleep(quiet)
	if n := len(c.arrived(second)); n > len(labels)+1 {
		c.errorf("%d messages came again that the second member still held", n-len(labels)-1)
	}
	second.leave()
	c.join(b, billing).await(slices.Concat(labels, []string{"later"})...)
}
