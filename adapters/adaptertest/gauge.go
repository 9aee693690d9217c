package adaptertest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
)

// skew is how far the broker's clock may be from the suite's.
const skew = time.Minute

// counts are what a gauge says of a group.
type counts struct{ Messages, TopicBacklog, Retries, DeadLetters int64 }

// look calls all of a gauge's methods, for a subscription with one topic.
func (c *check) look(g adapters.Gauge, subscription string) (backlog adapters.Backlog, got counts) {
	c.Helper()
	s := c.cfg.Subscriptions[subscription]
	c.must("Backlog", func(ctx context.Context) (err error) { backlog, err = g.Backlog(ctx, subscription); return err })
	c.must("TopicBacklog", func(ctx context.Context) (err error) {
		got.TopicBacklog, err = g.TopicBacklog(ctx, s.Topics[0], s.Group)
		return err
	})
	c.must("CountDeadLetters", func(ctx context.Context) (err error) {
		got.DeadLetters, err = g.CountDeadLetters(ctx, subscription)
		return err
	})
	return backlog, got
}

// expectCounts waits, since a broker's counts may lag. A nil figure passes.
func (c *check) expectCounts(when string, g adapters.Gauge, subscription string, want counts) (backlog adapters.Backlog) {
	c.Helper()
	var got counts
	if !eventually(func() bool {
		backlog, got = c.look(g, subscription)
		got.Messages, got.Retries = figure(backlog.Messages, want.Messages), figure(backlog.Retries, want.Retries)
		if got != want {
			time.Sleep(10 * tick) // a look is several round trips
		}
		return got == want
	}) {
		c.fatalf("%s, %s has %+v, want %+v", when, subscription, got, want)
	}
	return backlog
}

func figure(n *int64, unknown int64) int64 {
	if n == nil {
		return unknown
	}
	return *n
}

// gaugeCounts needs a topology that no other rule has used.
func gaugeCounts(c *check) {
	optional[adapters.Gauge](c, c.adapter(c.cfg))
	b, start := c.open(c.cfg), time.Now()
	g := optional[adapters.Gauge](c, b)
	before := c.expectCounts("at first", g, billing, counts{})

	published, replayed := series("order", 5), series("replay", 2)
	batch := slices.Concat(c.batch(adapters.ToGroup, "later"), c.batch(adapters.ToGroup, replayed...), c.batch(adapters.ToDeadLetters, series("letter", 4)...))
	batch[0].Delay = time.Hour
	c.publish(b, published...)
	c.send(b, batch)
	want := counts{Messages: 5, TopicBacklog: 5, Retries: 3, DeadLetters: 4}
	if at := c.expectCounts("with no member", g, billing, want).Oldest; at != nil && (at.Before(start.Add(-skew)) || time.Until(*at) > skew) {
		c.errorf("Oldest is %v, though all was published since %v", at, start)
	}
	c.gaugeByGroupName(want.Messages)

	m := c.join(b, billing)
	m.await(slices.Concat(published, replayed)...)
	m.leave()
	want = counts{Retries: 1, DeadLetters: 4}
	if r, ok := b.(adapters.Resolver); ok {
		c.resolve(r, billing, "letter-1")
		want.DeadLetters--
	}
	after := c.expectCounts("after the acks and a Resolve", g, billing, want)
	if after.Oldest != nil {
		c.errorf("Oldest is %v, though no message is left", after.Oldest)
	}
	if before.Arrived != nil && after.Arrived != nil && *after.Arrived-*before.Arrived != 5 {
		c.errorf("Arrived went from %d to %d over 5 messages", *before.Arrived, *after.Arrived)
	}
	if want = (counts{}); !c.h.OneGroup {
		want = counts{Messages: 5, TopicBacklog: 5}
	}
	c.expectCounts("after another group's work", g, audit, want)
}

// gaugeByGroupName looks as an operator does, at billing and at a mistyped group.
func (c *check) gaugeByGroupName(messages int64) {
	c.Helper()
	operator := func(group string) adapters.Gauge {
		return optional[adapters.Gauge](c, c.adapter(config.Config{Broker: c.h.URL}.ForGroup(group)))
	}
	group, mistyped := c.cfg.Subscriptions[billing].Group, unique()
	g := operator(group)
	c.must("Backlog of a subscription without topics", func(ctx context.Context) error {
		backlog, err := g.Backlog(ctx, group)
		if got := figure(backlog.Messages, messages); err == nil && got != messages {
			return fmt.Errorf("%d messages, want %d or nil", got, messages)
		}
		return err
	})
	g = operator(mistyped)
	if c.call("Backlog", func(ctx context.Context) error { _, err := g.Backlog(ctx, mistyped); return err }) == nil {
		c.errorf("Backlog of a group that does not exist succeeds")
	}
	if c.call("CountDeadLetters", func(ctx context.Context) error { _, err := g.CountDeadLetters(ctx, mistyped); return err }) == nil {
		c.errorf("CountDeadLetters of a group that does not exist succeeds")
	}
}

// lookingIsHarmless comes first in its scene, where no earlier member's last
// fetch can have touched its messages.
func lookingIsHarmless(c *check) {
	optional[adapters.Gauge](c, c.adapter(c.cfg))
	b := c.open(c.cfg)
	labels := series("order", 5)
	batch := c.batch(adapters.ToTopic, labels...)
	for i := range batch {
		batch[i].Message.Key = []byte("one")
	}
	c.send(b, batch[:4])
	for range 3 {
		c.look(optional[adapters.Gauge](c, b), billing)
	}
	c.send(b, batch[4:]) // never looked at, so it shows whether the broker vouches

	m := c.join(b, billing)
	got := m.await(labels...)
	var order []string
	for _, a := range c.arrived(m) {
		if got[a.label] != a {
			continue
		}
		if order = append(order, a.label); !a.First && got[labels[4]].First {
			c.errorf("%q is no longer First", a.label)
		}
	}
	if !slices.Equal(order, labels) {
		c.errorf("one key's messages came as %q", order)
	}
}

func pingTellsOpenFromClosed(c *check) {
	optional[adapters.Pinger](c, c.adapter(c.cfg))
	b := c.open(c.cfg)
	p := optional[adapters.Pinger](c, b)
	c.must("Ping", p.Ping)
	c.must("Close of the broker", b.Close)
	if c.call("Ping", p.Ping) == nil {
		c.errorf("Ping succeeds after Close, when a send is refused")
	}
}
