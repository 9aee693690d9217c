package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Violation is a setting that is outside a limit of the policy.
type Violation struct {
	Problem // its Text names the limit too
	Limit   Limit
}

// Unwrap returns the [*Problem].
func (v *Violation) Unwrap() error { return &v.Problem }

// Violations returns what a resolved config sets outside its policy's limits,
// whether they warn or refuse. What only the live broker can tell is left out.
func (c Config) Violations() []*Violation {
	if c.policy == nil {
		return nil
	}
	j := judge{cfg: c}
	read := map[string]bool{}
	for _, name := range inFileOrder(c, "subscriptions", c.Subscriptions) {
		s := c.Subscriptions[name]
		for _, j.stack = range c.stacks(name) {
			j.service()
			j.dedupe()
			j.subscription("subscriptions."+name, s)
		}
		for _, topic := range s.Topics {
			read[topic] = true
		}
		j.replication(c.GroupFloors(name))
	}
	for _, name := range inFileOrder(c, "topics", c.Topics) {
		if j.stack = c.policy.stack(c.topicNames(name), nil); !read[name] {
			j.service()
		}
		j.replication(c.TopicFloors(name))
	}
	if len(c.Subscriptions)+len(c.Topics) == 0 {
		j.stack = c.policy.stack(nil, nil)
		j.service()
		j.replication(floors(j.stack))
	}
	slices.SortStableFunc(j.found, func(a, b *Violation) int { return cmp.Compare(a.Line, b.Line) })
	return j.found
}

// Enforce returns the [Config.Violations] that refuse, joined with [errors.Join].
// It logs those that warn, and the keys of the policy that this Ferry does not
// know, once for c and all its copies. A nil log is the one given before, or else
// slog.Default().
func (c Config) Enforce(log *slog.Logger) error {
	if c.policy == nil {
		return nil
	}
	warned := &c.policy.warned
	if log != nil {
		warned.log.Store(log)
	}
	for _, notice := range c.policy.notices {
		warned.once("a part of the policy is not understood or not consistent", notice)
	}
	var refusals []error
	for _, v := range c.Violations() {
		if v.Limit.Warn {
			warned.once("a setting is outside the policy", v)
		} else {
			refusals = append(refusals, v)
		}
	}
	return errors.Join(refusals...)
}

type warnings struct {
	log  atomic.Pointer[slog.Logger]
	seen sync.Map
}

func (w *warnings) once(message string, problem error) {
	if _, seen := w.seen.LoadOrStore(problem.Error(), true); !seen {
		cmp.Or(w.log.Load(), slog.Default()).Warn(message, "problem", problem.Error())
	}
}

// A judge holds a config's settings against one stack after another.
type judge struct {
	cfg   Config
	stack stack
	found []*Violation
}

func (j *judge) report(key string, at Limit, is, allowed string) {
	if slices.ContainsFunc(j.found, func(v *Violation) bool { return v.Key == key && v.Limit == at }) {
		return
	}
	text := fmt.Sprintf("%s, but the policy allows %s (%s)", is, allowed, at)
	j.found = append(j.found, &Violation{Problem: *j.cfg.problem(key, text), Limit: at})
}

// is says a value, and that it is a default if the file leaves it out.
func (j *judge) is(key, value string) string {
	if j.cfg.source != nil && j.cfg.source.lines[key] == 0 {
		return "is " + value + " by default"
	}
	return "is " + value
}

func among[T ~string](j *judge, key string, value T, limit string, of func(limits) []T) {
	if l, at, ok := j.stack.find(limit); ok && !slices.Contains(of(l), value) {
		j.report(key, at, j.is(key, string(value)), "only "+list(words(of(l)), "or"))
	}
}

func within[T amount](j *judge, key, is string, value T, limit string, of func(limits) span[T]) {
	if l, at, ok := j.stack.find(limit + ".min"); ok && value < *of(l).Min {
		j.report(key, at, is, "no less than "+show(*of(l).Min))
	}
	if l, at, ok := j.stack.find(limit + ".max"); ok && value > *of(l).Max {
		j.report(key, at, is, "no more than "+show(*of(l).Max))
	}
}

func (j *judge) service() {
	among(j, "broker", j.cfg.brokerKind(), "brokers", func(l limits) []brokerKind { return l.Brokers })
	j.topology("topology", j.cfg.Topology)
}

func (j *judge) topology(key string, t Topology) {
	if t != TopologyVerify {
		among(j, key, t, "topology", func(l limits) []Topology { return []Topology{l.Topology} })
	}
}

func (j *judge) dedupe() {
	if l, at, ok := j.stack.find("idempotency"); ok && l.Idempotency == needRequired && j.cfg.Idempotency.Store == noStore {
		j.report("idempotency.store", at, "is none", "no subscription without a store")
	}
}

func (j *judge) subscription(key string, s Subscription) {
	among(j, key+".ordering", s.Ordering, "ordering", func(l limits) []Ordering { return l.Ordering })
	among(j, key+".idempotency.on_missing", s.Idempotency.OnMissing, "on_missing", func(l limits) []OnMissing { return l.OnMissing })
	at, kept := key+".dead_letters.retention", s.DeadLetters.Retention
	within(j, at, j.is(at, show(kept)), kept, "dead_letter_retention", func(l limits) span[time.Duration] { return l.DeadLetterRetention })
	j.retry(key+".retry", s.Retry)
}

func (j *judge) retry(key string, r Retry) {
	at := key + ".attempts"
	within(j, at, j.is(at, show(r.Attempts)), r.Attempts, "attempts", func(l limits) span[int] { return l.Attempts })

	// Only the waits that the attempts reach count.
	wait := func(at string, attempt int) {
		is := fmt.Sprintf("waits %s after attempt %d", show(r.Wait(attempt)), attempt)
		within(j, at, is, r.Wait(attempt), "delay", func(l limits) span[time.Duration] { return l.Delay })
	}
	for attempt := 1; attempt <= min(len(r.Delays), r.Attempts-1); attempt++ {
		wait(key+".delays", attempt)
	}
	if len(r.Delays) == 0 && r.Attempts > 1 {
		wait(key+".initial", 1)
		if r.Wait(r.Attempts-1) > r.Initial {
			wait(key+".max", r.Attempts-1)
		}
	}

	if l, at, ok := j.stack.find("retry_window.min"); ok {
		if window := r.window(); window < *l.RetryWindow.Min {
			j.report(key, at, "waits "+show(window)+" in all", "no less than "+show(*l.RetryWindow.Min))
		}
	}
}

// replication judges what Ferry would give the Kafka topics that it creates, on
// a cluster with brokers enough.
func (j *judge) replication(floors []Floor) {
	if j.cfg.brokerKind() != "kafka" || j.cfg.Topology != TopologyCreate {
		return
	}
	factor, insync := cmp.Or(j.cfg.Kafka.ReplicationFactor, 3), 1
	if factor >= 3 {
		insync = 2
	}
	values := map[string]int{ReplicationFactor: factor, MinInsyncReplicas: cmp.Or(j.cfg.Kafka.MinInsyncReplicas, insync)}
	for _, f := range floors {
		if key, value := "kafka."+f.Setting, values[f.Setting]; value < f.Least {
			j.report(key, f.Limit, j.is(key, show(value)), "no less than "+show(f.Least))
		}
	}
}

// strayDefaults finds the defaults that p gives outside its own top-level limits.
func (p *policy) strayDefaults() (refused, warned []*Problem) {
	d := p.Defaults
	j := judge{stack: p.layers[:1], cfg: Config{source: p.source, Broker: "kafka://any", Topology: TopologyCreate}}
	j.cfg.Kafka.ReplicationFactor, j.cfg.Kafka.MinInsyncReplicas = d.Kafka.ReplicationFactor, d.Kafka.MinInsyncReplicas
	j.subscription("defaults", d.sample())
	j.topology("defaults.topology", d.Topology)
	j.replication(floors(j.stack))
	for _, v := range j.found {
		key := "defaults." + strings.TrimPrefix(v.Key, "defaults.")
		switch problem := p.problem(key, strings.Replace(v.Text, " by default", "", 1)); {
		case p.source.lines[key] == 0: // Ferry's own default, which each service must then replace
		case v.Limit.Warn:
			warned = append(warned, problem)
		default:
			refused = append(refused, problem)
		}
	}
	return refused, warned
}
