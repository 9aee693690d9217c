package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/config"
)

const (
	defaultReplication = 3
	offsetsTopic       = "__consumer_offsets"
	insyncKey          = "min.insync.replicas"
)

// topology makes and checks topics.
type topology struct {
	cfg       config.Config
	cluster   *cluster
	log       *slog.Logger
	unchecked sync.Map // the topics already logged as such
	provided  atomic.Bool
}

func (t *topology) creates() bool { return t.cfg.Topology == config.TopologyCreate }

// allTopics lists what a config needs, the public topics first.
func allTopics(cfg config.Config) []destination {
	var all []destination
	for _, name := range slices.Sorted(maps.Keys(cfg.Topics)) {
		all = append(all, publicTopic(cfg, name))
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Subscriptions)) {
		all = append(all, privateTopics(cfg, name)...)
	}
	return all
}

// provide ensures all the config's topics, and holds them to the policy.
func (t *topology) provide(ctx context.Context) error {
	all := allTopics(t.cfg)
	err := t.ensure(ctx, all...)
	if _, problem := errors.AsType[*config.Problem](err); err != nil && !problem {
		return err
	}
	err = errors.Join(err, t.vetReplicas(ctx, all))
	t.provided.Store(err == nil)
	return err
}

var errSettling = errors.New("the cluster has yet to show the new topics and settings")

// ensure returns once the topics are there and the private ones have the
// settings that they need. Under verify it names all that is wrong instead.
func (t *topology) ensure(ctx context.Context, wanted ...destination) error {
	var created []string
	return persist(ctx, func(ctx context.Context) error {
		found, err := t.survey(ctx, wanted)
		switch {
		case err != nil:
			return err
		case !t.creates():
			return t.verify(found, wanted)
		}
		for _, p := range found.partitions(created...) {
			if _, err := found.leader(p); err != nil {
				return err
			}
		}
		missing := slices.DeleteFunc(slices.Clone(wanted), func(d destination) bool { return found.topics[d.name].err == nil })
		if len(missing) == 0 {
			return t.raise(ctx, found, wanted)
		}
		r, err := t.replicasToGive(ctx)
		if err == nil {
			err = t.refuseToCreate(r, missing)
		}
		if err != nil {
			return err
		}
		// The private topics are sized by the public ones, so those come first.
		if public := slices.DeleteFunc(slices.Clone(missing), destination.private); len(public) > 0 {
			missing = public
		}
		created = distinct(created, names(missing))
		return cmp.Or(t.create(ctx, found, r, missing), errSettling)
	})
}

// A survey is what the cluster has of some topics and of their groups' sources.
type survey struct {
	layout
	configs map[string]topicConfig
}

func (t *topology) survey(ctx context.Context, wanted []destination) (survey, error) {
	var sized []string
	for _, d := range wanted {
		if d.private() {
			sized = distinct(sized, []string{d.name}, names(sourceTopics(t.cfg, t.cfg.Subscriptions[d.subscription])))
		}
	}
	l, err := t.cluster.describe(ctx, append(names(wanted), sized...)...)
	if err != nil {
		return survey{}, err
	}
	for _, d := range wanted {
		if err := l.topics[d.name].err; err != nil && !errors.Is(err, errMissing) {
			return survey{}, err
		}
	}
	configs, err := t.configs(ctx, slices.DeleteFunc(sized, func(name string) bool { return l.topics[name].err != nil })...)
	return survey{l, configs}, err
}

func (t *topology) needs(found survey, d destination) needs {
	if !d.private() {
		return nil
	}
	sub := t.cfg.Subscriptions[d.subscription]
	var sources []topicConfig
	for _, source := range sourceTopics(t.cfg, sub) {
		sources = append(sources, found.configs[source.name])
	}
	return needsOf(d, sub, sources)
}

// configs reads the settings of topics that exist.
func (t *topology) configs(ctx context.Context, topics ...string) (map[string]topicConfig, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	req := sarama.DescribeConfigsRequest{Version: 2}
	for _, name := range topics {
		req.Resources = append(req.Resources, &sarama.ConfigResource{Type: sarama.TopicResource, Name: name,
			ConfigNames: []string{maxBytesKey, retentionKey, retentionBytesKey, cleanupKey, compressionKey, insyncKey}})
	}
	res, err := askAny(ctx, t.cluster, (*sarama.Broker).DescribeConfigs, req)
	if err != nil {
		return nil, err
	}
	configs := map[string]topicConfig{}
	for _, r := range res.Resources {
		switch err := detailedError(sarama.KError(r.ErrorCode), &r.ErrorMsg); {
		case err == nil:
			configs[r.Name] = topicConfig{}
			for _, entry := range r.Configs {
				configs[r.Name][entry.Name] = entry.Value
			}
		case !lasting(err):
			return nil, fmt.Errorf("reading the settings of topic %s: %w", r.Name, err)
		default:
			if _, logged := t.unchecked.LoadOrStore(r.Name, true); !logged {
				t.log.Warn("kafka: a topic's size limit and retention are unchecked: allow DescribeConfigs on it", "topic", r.Name, "error", err)
			}
		}
	}
	return configs, nil
}

func (t *topology) verify(found survey, wanted []destination) error {
	var problems []error
	for _, d := range wanted {
		if found.topics[d.name].err != nil {
			problems = append(problems, t.missing(d))
		}
		has := found.configs[d.name]
		for _, line := range t.needs(found, d).unmet(has).explain(d.name, has) {
			problems = append(problems, t.cfg.Problem(d.key(), line))
		}
	}
	return errors.Join(problems...)
}

func (t *topology) missing(d destination) error {
	return t.cfg.Problem(d.key(), fmt.Sprintf("the Kafka topic %s does not exist: create it, or set topology to create", d.name))
}

// entries are the settings that a topic is made with.
func (t *topology) entries(found survey, r replicas, d destination) map[string]*string {
	entries := map[string]*string{insyncKey: new(strconv.Itoa(r.insync))}
	for key, need := range t.needs(found, d) {
		entries[key] = &need.value
	}
	return entries
}

func (t *topology) create(ctx context.Context, found survey, r replicas, topics []destination) error {
	details := map[string]*sarama.TopicDetail{}
	for _, d := range topics {
		details[d.name] = &sarama.TopicDetail{NumPartitions: int32(d.partitions), ReplicationFactor: int16(r.factor), ConfigEntries: t.entries(found, r, d)}
	}
	if found.controller == "" {
		return sarama.ErrControllerNotAvailable
	}
	req := sarama.NewCreateTopicsRequest(t.cluster.conf.Version, details, requestTimeout/2, false)
	res, err := ask(ctx, &t.cluster.pool, found.controller, requestTimeout, (*sarama.Broker).CreateTopics, req)
	if err != nil {
		return err
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(res.TopicErrors)) {
		switch result := res.TopicErrors[name]; result.Err {
		case sarama.ErrNoError:
			t.log.Debug("kafka: created a topic", "topic", name, "replication_factor", r.factor, "min_insync_replicas", r.insync)
		case sarama.ErrTopicAlreadyExists:
		default:
			failures = append(failures, fmt.Errorf("creating topic %s: %w", name, detailedError(result.Err, result.ErrMsg)))
		}
	}
	return errors.Join(failures...)
}

// replication lets a cluster of three or more lose a broker, and with it
// neither a confirmed message nor the power to publish.
func replication(k config.Kafka, brokers int) (factor, insync int) {
	factor = cmp.Or(k.ReplicationFactor, min(brokers, defaultReplication))
	return factor, cmp.Or(k.MinInsyncReplicas, min(max(factor-1, 1), 2))
}

// raise mends the settings of private topics that fall short, as they do once
// a source's limit or dead_letters.retention has grown. It lowers nothing.
func (t *topology) raise(ctx context.Context, found survey, wanted []destination) error {
	req := &sarama.IncrementalAlterConfigsRequest{}
	for _, d := range wanted {
		entries := map[string]sarama.IncrementalAlterConfigsEntry{}
		for key, need := range t.needs(found, d).unmet(found.configs[d.name]) {
			entries[key] = sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &need.value}
			t.log.Info("kafka: changing a private topic's setting", "topic", d.name, "setting", key, "value", need.value)
		}
		if len(entries) > 0 {
			req.Resources = append(req.Resources, &sarama.IncrementalAlterConfigsResource{Type: sarama.TopicResource, Name: d.name, ConfigEntries: entries})
		}
	}
	if len(req.Resources) == 0 {
		return nil
	}
	res, err := askAny(ctx, t.cluster, (*sarama.Broker).IncrementalAlterConfigs, *req)
	if err != nil {
		return err
	}
	for _, r := range res.Resources {
		if err := detailedError(sarama.KError(r.ErrorCode), &r.ErrorMsg); err != nil {
			err = fmt.Errorf("changing the settings of topic %s: %w", r.Name, err)
			if lasting(err) {
				return errors.Join(err, t.verify(found, wanted))
			}
			return err
		}
	}
	return errSettling
}
