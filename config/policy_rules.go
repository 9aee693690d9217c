package config

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/endpoint"
)

// A Limit is the place in a policy that sets one bound.
type Limit struct {
	File  string `json:"file"`
	Line  int    `json:"line"`
	Key   string `json:"key"`             // such as rules[1].limits.attempts.max
	Topic string `json:"topic,omitempty"` // the rule's globs
	Group string `json:"group,omitempty"`
	Warn  bool   `json:"warn"` // breaking it stops nothing
}

// String is as in: rules[0].limits.ordering for topic "pay.*", policy.yaml:14.
func (l Limit) String() string {
	var scope []string
	if l.Topic != "" {
		scope = append(scope, fmt.Sprintf("topic %q", l.Topic))
	}
	if l.Group != "" {
		scope = append(scope, fmt.Sprintf("group %q", l.Group))
	}
	text := l.Key
	if len(scope) > 0 {
		text += " for " + list(scope, "and")
	}
	return fmt.Sprintf("%s, %s:%d", text, printable(l.File), l.Line)
}

// A layer is a set of limits, and who is under them.
type layer struct {
	rule
	key    string
	source *source
}

// A stack is the layers that hold for one topic and group, the weakest first.
type stack []layer

// find returns the last layer that sets the bound at key, such as attempts.max.
func (s stack) find(key string) (limits, Limit, bool) {
	for _, l := range slices.Backward(s) {
		at := child(l.key, key)
		if line, set := l.source.lines[at]; set {
			return l.Limits, Limit{File: l.source.file, Line: line, Key: at, Topic: l.Topic, Group: l.Group, Warn: l.Enforce == enforceWarn}, true
		}
	}
	return limits{}, Limit{}, false
}

// stack takes all the names that the broker has for one topic and one group.
func (p *policy) stack(topic, group []string) stack {
	if p == nil {
		return nil
	}
	var s stack
	for _, l := range p.layers {
		if selects(l.Topic, topic) && selects(l.Group, group) {
			s = append(s, l)
		}
	}
	return s
}

func selects(glob string, names []string) bool {
	return glob == "" || slices.ContainsFunc(names, func(name string) bool {
		// To a broker, a slash is a character like any other.
		ok, _ := path.Match(strings.ReplaceAll(glob, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
		return ok && name != ""
	})
}

// brokerKind is "" if the URL will not parse.
func (c Config) brokerKind() brokerKind {
	e, _ := endpoint.Parse(c.Broker)
	return brokerKind(cmp.Or(brokerBlocks[e.Scheme], e.Scheme))
}

// lastPart returns the name at the end of a queue's URL or a topic's ARN.
func lastPart(s string) string { return s[strings.LastIndexAny(s, "/:")+1:] }

func (c Config) topicNames(logical string) []string {
	t := c.Topic(logical)
	switch c.brokerKind() {
	case "rabbitmq":
		return []string{t.Name, t.RabbitMQ.Exchange}
	case "sqs":
		return []string{t.Name, lastPart(t.SQS.Queue), lastPart(t.SQS.ARN)}
	}
	return []string{t.Name}
}

// stacks returns a stack for each of the subscription's topics. All must hold.
func (c Config) stacks(subscription string) []stack {
	s := c.Subscriptions[subscription]
	// An existing queue stands in for both: Ferry cannot see what feeds it.
	queue := ""
	switch c.brokerKind() {
	case "rabbitmq":
		queue = s.RabbitMQ.Queue
	case "sqs":
		queue = lastPart(s.SQS.Queue)
	}
	group := []string{cmp.Or(s.Group, subscription), queue}
	if len(s.Topics) == 0 {
		return []stack{c.policy.stack(nil, group)}
	}
	stacks := make([]stack, len(s.Topics))
	for i, topic := range s.Topics {
		stacks[i] = c.policy.stack(append(c.topicNames(topic), queue), group)
	}
	return stacks
}

// The settings that a [Floor] can bound.
const (
	ReplicationFactor = "replication_factor"
	MinInsyncReplicas = "min_insync_replicas"
)

// A Floor is a least value that the policy sets for a live topic or queue.
type Floor struct {
	Setting string // ReplicationFactor or MinInsyncReplicas
	Least   int
	Limit   Limit
}

// TopicFloors returns the floors of a resolved config's topic, listed or not,
// by its logical name. Rules that name a group have no say in them.
func (c Config) TopicFloors(topic string) []Floor {
	return floors(c.policy.stack(c.topicNames(topic), nil))
}

// GroupFloors returns the floors of a subscription's private topics or queues:
// those of each topic that it reads, so a setting may have several. All must hold.
func (c Config) GroupFloors(subscription string) []Floor { return floors(c.stacks(subscription)...) }

func floors(stacks ...stack) []Floor {
	var all []Floor
	add := func(f Floor) {
		if !slices.Contains(all, f) {
			all = append(all, f)
		}
	}
	for _, s := range stacks {
		if l, at, ok := s.find(ReplicationFactor + ".min"); ok {
			add(Floor{ReplicationFactor, *l.ReplicationFactor.Min, at})
		}
		if l, at, ok := s.find(MinInsyncReplicas + ".min"); ok {
			add(Floor{MinInsyncReplicas, *l.MinInsyncReplicas.Min, at})
		}
	}
	return all
}
