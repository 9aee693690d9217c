package config

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/endpoint"
	"github.com/ferry/ferry/internal/ruling"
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
		if at, set := l.sets(key); set {
			return l.Limits, at, true
		}
	}
	return limits{}, Limit{}, false
}

func (l layer) sets(key string) (Limit, bool) {
	key = child(l.key, key)
	line, set := l.source.lines[key]
	return Limit{File: l.source.file, Line: line, Key: key, Topic: l.Topic, Group: l.Group, Warn: l.Enforce == enforceWarn}, set
}

type bound[T any] struct {
	value T
	at    Limit
}

// bounds returns what holds at key: the bound that refuses, if there is one, and
// then the one that warns. A layer that warns never lifts a refusal. It moves it
// only as far as to let through what the layer allows: widen gives that value, and
// whether it differs.
func bounds[T any](s stack, key string, of func(limits) T, widen func(refusing, warning T) (T, bool)) []bound[T] {
	var refusing, warning []bound[T] // one at most of each
	for _, l := range s {
		at, set := l.sets(key)
		if !set {
			continue
		}
		b := bound[T]{of(l.Limits), at}
		if !at.Warn {
			refusing, warning = []bound[T]{b}, nil
			continue
		}
		warning = []bound[T]{b}
		if len(refusing) > 0 {
			if wider, moved := widen(refusing[0].value, b.value); moved {
				at.Warn = false
				refusing[0] = bound[T]{wider, at}
			}
		}
	}
	return append(refusing, warning...)
}

func mins[T amount](s stack, limit string, of func(limits) *T) []bound[T] {
	return bounds(s, limit+".min", func(l limits) T { return *of(l) }, func(r, w T) (T, bool) { return w, w < r })
}

func maxes[T amount](s stack, limit string, of func(limits) *T) []bound[T] {
	return bounds(s, limit+".max", func(l limits) T { return *of(l) }, func(r, w T) (T, bool) { return w, w > r })
}

func choices[T ~string](s stack, limit string, of func(limits) []T) []bound[[]T] {
	return bounds(s, limit, of, func(r, w []T) ([]T, bool) {
		more := slices.DeleteFunc(slices.Clone(w), func(v T) bool { return slices.Contains(r, v) })
		return slices.Concat(r, more), len(more) > 0
	})
}

// stack takes all the names that the broker has for one topic and one group.
func (p *policy) stack(kind brokerKind, topic, group []string) stack {
	if p == nil {
		return nil
	}
	var s stack
	for _, l := range p.layers {
		if kind.selects(l.Topic, topic) && kind.selects(l.Group, group) {
			s = append(s, l)
		}
	}
	return s
}

const fifoSuffix = ".fifo"

// The dash is escaped, or between brackets it would make a range.
var dotsToDashes = strings.NewReplacer(`\\`, `\\`, `\.`, `\-`, ".", `\-`)

func (k brokerKind) selects(glob string, names []string) bool {
	return glob == "" || slices.ContainsFunc(names, func(name string) bool {
		glob := glob
		if k == "sqs" { // where a.b and a-b are one queue
			if !strings.HasSuffix(glob, fifoSuffix) {
				name = strings.TrimSuffix(name, fifoSuffix)
			}
			glob, name = dotsToDashes.Replace(glob), strings.ReplaceAll(name, ".", "-")
		}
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
	t, existing := c.Topic(logical), ""
	chosen := t.Name != logical
	switch c.brokerKind() {
	case "rabbitmq":
		existing = t.RabbitMQ.Exchange
	case "sqs":
		existing = lastPart(cmp.Or(t.SQS.Queue, t.SQS.ARN))
		if t.Ordered {
			t.Name = strings.TrimSuffix(t.Name, fifoSuffix) + fifoSuffix
		}
	}
	if existing != "" && !chosen { // the broker never sees the logical name
		return []string{existing}
	}
	return []string{t.Name, existing}
}

// topicStack is for a topic by itself, which no group reads.
func (c Config) topicStack(logical string) stack {
	return c.policy.stack(c.brokerKind(), c.topicNames(logical), nil)
}

// stacks returns a stack for each of the subscription's topics, and one for its
// existing queue if a rule takes that for a topic. All must hold.
func (c Config) stacks(subscription string) []stack {
	s, kind, queue := c.Subscriptions[subscription], c.brokerKind(), ""
	switch kind {
	case "rabbitmq":
		queue = s.RabbitMQ.Queue
	case "sqs":
		queue = lastPart(s.SQS.Queue)
	}
	group := []string{cmp.Or(s.Group, subscription), queue}
	var stacks []stack
	for _, topic := range s.Topics {
		stacks = append(stacks, c.policy.stack(kind, c.topicNames(topic), group))
	}
	// Ferry cannot see what feeds the queue, so its name can add limits but lift none.
	own := c.policy.stack(kind, []string{queue}, group)
	if len(stacks) == 0 || slices.ContainsFunc(own, func(l layer) bool { return l.Topic != "" }) {
		stacks = append(stacks, own)
	}
	return stacks
}

// A floor is a [ruling.Floor] whose limit can still be reported as data.
type floor struct {
	Setting string
	Least   int
	Limit   Limit
}

func (c Config) topicFloors(topic string) []floor {
	return floors(c.topicStack(topic))
}

func (c Config) groupFloors(subscription string) []floor { return floors(c.stacks(subscription)...) }

func floors(stacks ...stack) []floor {
	var all []floor
	for _, s := range stacks {
		add := func(setting string, of func(limits) *int) {
			found := mins(s, setting, of)
			for i, b := range found {
				if f := (floor{setting, b.value, b.at}); (i == 0 || b.value > found[0].value) && !slices.Contains(all, f) {
					all = append(all, f)
				}
			}
		}
		add(ruling.ReplicationFactor, func(l limits) *int { return l.ReplicationFactor.Min })
		add(ruling.MinInsyncReplicas, func(l limits) *int { return l.MinInsyncReplicas.Min })
	}
	return all
}
