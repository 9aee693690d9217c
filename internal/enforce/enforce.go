// Package enforce holds a consumer or a producer, and the adapter under it, to
// the platform's policy.
package enforce

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/ruling"
)

// Sealed is an adapter's config in a form that only this package can read, since
// it holds passwords and maps that are in use.
type Sealed struct{ open func() config.Config } // a function, so that printing shows nothing

// Seal takes the resolved config that an adapter was made from.
func Seal(cfg config.Config) Sealed { return Sealed{func() config.Config { return cfg }} }

// brokerConfig returns the config that decides what the broker really does. Every
// built-in adapter tells its own; another is taken to have been made from cfg.
func brokerConfig(cfg config.Config, broker adapters.Broker) config.Config {
	if b, ok := broker.(interface{ Sealed() Sealed }); ok {
		return b.Sealed().open()
	}
	return cfg
}

// Policy returns why a resolved config may not run on broker, and logs what only
// warns. Without a policy it allows anything.
func Policy(cfg config.Config, broker adapters.Broker, log *slog.Logger) error {
	if err := cfg.Enforce(log); err != nil {
		return err
	}
	actual := brokerConfig(cfg, broker)
	const way = "make both from one config"
	switch {
	case ruling.Of(cfg).File() != ruling.Of(actual).File():
		return cfg.Problem("policy", fmt.Sprintf("is %q, but the broker's is %q: %s", ruling.Of(cfg).File(), ruling.Of(actual).File(), way))
	case ruling.Of(cfg).File() == "":
		return nil
	}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(cfg.Subscriptions)) {
		if !sameSubscription(cfg, actual, name) {
			problems = append(problems, cfg.Problem("subscriptions."+name,
				"has other names or another ordering in the broker's config, so the policy cannot be applied: "+way))
		}
	}
	// What cfg has warned of needs no second line.
	for _, v := range ruling.Of(actual).Breaches() {
		if !v.Warn {
			problems = append(problems, fmt.Errorf("in the broker's config: %w", v.Err))
		}
	}
	return errors.Join(problems...)
}

// sameSubscription compares what picks the rules, and what adapters act on.
func sameSubscription(a, b config.Config, name string) bool {
	s, t := a.Subscriptions[name], b.Subscriptions[name]
	return s.Group == t.Group && s.Ordering == t.Ordering && s.RabbitMQ.Queue == t.RabbitMQ.Queue && s.SQS.Queue == t.SQS.Queue &&
		reflect.DeepEqual(s.Routes(), t.Routes()) && slices.Equal(s.Topics, t.Topics) &&
		!slices.ContainsFunc(s.Topics, func(topic string) bool { return a.Topic(topic) != b.Topic(topic) })
}

const maxRemembered = 1024

// Topics judges the topics that a service publishes to without listing them.
// It is safe for concurrent use. A nil one allows all.
type Topics struct {
	cfg        config.Config
	allowed    sync.Map
	remembered atomic.Int64
}

// NewTopics takes a config that is resolved. The broker may be nil.
func NewTopics(cfg config.Config, broker adapters.Broker) *Topics {
	if ruling.Of(cfg).File() == "" {
		return nil
	}
	return &Topics{cfg: brokerConfig(cfg, broker)}
}

// Check returns why the topic may not be published to.
func (t *Topics) Check(topic string) error {
	if t == nil {
		return nil
	}
	if _, ok := t.allowed.Load(topic); ok {
		return nil
	}
	if _, listed := t.cfg.Topics[topic]; !listed {
		alone := t.cfg
		alone.Subscriptions, alone.Topics = nil, map[string]config.Topic{topic: {}}
		if err := alone.Enforce(nil); err != nil {
			return err
		}
	}
	if t.remembered.Add(1) <= maxRemembered {
		t.allowed.Store(topic, true)
	}
	return nil
}
