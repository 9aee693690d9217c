//go:build unix

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/chaos/check"
	"github.com/ferry/ferry/internal/testenv"
)

const (
	kafkaNodes = 3
	minInsync  = 2

	// recoveryLimit bounds an election, and a node's catching up.
	recoveryLimit = 3 * time.Minute
)

// A cluster is a private Kafka, as a plain client sees it.
type cluster struct {
	*testenv.Instance
	topics []string // those that the workload publishes to
}

func newCluster(in *testenv.Instance, cfg config.Config) *cluster {
	c := &cluster{Instance: in}
	for _, topic := range cfg.Topics {
		c.topics = append(c.topics, topic.Name)
	}
	slices.Sort(c.topics)
	return c
}

func (c *cluster) withAdmin(f func(sarama.ClusterAdmin) error) error {
	settings := sarama.NewConfig()
	settings.Net.DialTimeout, settings.Net.ReadTimeout = 5*time.Second, 5*time.Second
	settings.Metadata.Retry.Max, settings.Admin.Retry.Max = 0, 0
	admin, err := sarama.NewClusterAdmin(address.FindAllString(c.URL, -1), settings)
	if err != nil {
		return err
	}
	defer admin.Close()
	return f(admin)
}

// awaitPartitions waits until f accepts the partitions of the given topics, or of
// all topics.
func (c *cluster) awaitPartitions(ctx context.Context, topics []string, f func([]*sarama.PartitionMetadata) error) error {
	return await(ctx, recoveryLimit, func() error {
		return c.withAdmin(func(admin sarama.ClusterAdmin) error {
			described, err := admin.DescribeTopics(topics)
			if err != nil {
				return err
			}
			var all []*sarama.PartitionMetadata
			slices.SortFunc(described, func(a, b *sarama.TopicMetadata) int { return cmp.Compare(a.Name, b.Name) })
			for _, t := range described {
				slices.SortFunc(t.Partitions, func(a, b *sarama.PartitionMetadata) int { return cmp.Compare(a.ID, b.ID) })
				all = append(all, t.Partitions...)
			}
			if len(all) == 0 {
				return errors.New("the cluster shows no partitions")
			}
			return f(all)
		})
	})
}

func inSync(partitions []*sarama.PartitionMetadata) error {
	for _, p := range partitions {
		if len(p.Isr) != kafkaNodes || p.Leader < 0 {
			return fmt.Errorf("a partition has %d replicas in sync, not %d", len(p.Isr), kafkaNodes)
		}
	}
	return nil
}

// verify makes sure that the topics are as safe as the run claims.
func (c *cluster) verify(ctx context.Context) error {
	if err := c.awaitPartitions(ctx, nil, inSync); err != nil {
		return err
	}
	return c.withAdmin(func(admin sarama.ClusterAdmin) error {
		for _, topic := range c.topics {
			found, err := admin.DescribeConfigs([]*sarama.ConfigResource{
				{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{"min.insync.replicas"}},
			}, sarama.DescribeConfigsOptions{})
			if err != nil {
				return err
			}
			if len(found) != 1 || len(found[0].Configs) != 1 || found[0].Configs[0].Value != strconv.Itoa(minInsync) {
				return fmt.Errorf("topic %s does not have min.insync.replicas %d", topic, minInsync)
			}
		}
		return nil
	})
}

// depose ends the leader of one of the workload's partitions, and starts it again
// once other nodes lead. It returns when the node has caught up, so that two are
// never missing at once.
func (c *cluster) depose(ctx context.Context, how string, s step, f *check.Fault) error {
	var leader int32
	err := c.awaitPartitions(ctx, c.topics, func(partitions []*sarama.PartitionMetadata) error {
		leader = partitions[s.pick%len(partitions)].Leader
		return inSync(partitions)
	})
	if err != nil {
		return err
	}
	node := fmt.Sprint("kafka-", leader)
	f.From, f.Note = now(), node
	if _, err := c.Run(how, node); err != nil {
		return err
	}
	err = c.awaitPartitions(ctx, c.topics, func(partitions []*sarama.PartitionMetadata) error {
		if slices.ContainsFunc(partitions, func(p *sarama.PartitionMetadata) bool { return p.Leader == leader || p.Leader < 0 }) {
			return fmt.Errorf("no other node has taken over from %s", node)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := c.Run("start", node); err != nil {
		return err
	}
	return c.awaitPartitions(ctx, nil, inSync)
}
