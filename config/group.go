package config

// ForGroup returns c with one subscription, named after the group, in place of
// its own. It is for an operator who has a broker and a group's name but not the
// service's config. Topics are the broker's names. They may be left out for work
// on dead letters, but then no consumer can run it.
func (c Config) ForGroup(group string, topics ...string) Config {
	c.Subscriptions = map[string]Subscription{group: {Topics: topics}}
	c.Topics, c.Outbox, c.topicless = nil, Outbox{}, len(topics) == 0
	if c.Idempotency.Store == "" {
		c.Idempotency.Store = noStore
	}
	return c
}
