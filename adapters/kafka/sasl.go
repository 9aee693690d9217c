package kafka

import (
	"errors"
	"strings"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"

	"github.com/ferry/ferry/config"
)

func applySASL(cfg config.Config, c *sarama.Config) error {
	account := cfg.Kafka.SASL
	if account == (config.KafkaSASL{}) {
		return nil
	}
	sasl := &c.Net.SASL
	sasl.Enable, sasl.User, sasl.Password = true, account.Username, account.Password
	sasl.Mechanism = sarama.SASLMechanism(strings.ToUpper(account.Mechanism))

	var problems []error
	switch sasl.Mechanism {
	case sarama.SASLTypePlaintext:
	case sarama.SASLTypeSCRAMSHA256:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA256} }
	case sarama.SASLTypeSCRAMSHA512:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA512} }
	default:
		problems = append(problems, cfg.Problem("kafka.sasl.mechanism", "use plain, scram-sha-256 or scram-sha-512"))
	}
	if account.Username == "" {
		problems = append(problems, cfg.Problem("kafka.sasl.username", "SASL needs a username"))
	}
	if account.Password == "" {
		problems = append(problems, cfg.Problem("kafka.sasl.password", "SASL needs a password: is its variable set?"))
	}
	return errors.Join(problems...)
}

type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin skips SASLprep, as Kafka does. Its errors would also quote the password.
func (s *scramClient) Begin(user, password, authzID string) error {
	client, err := s.hash.NewClientUnprepped(user, password, authzID)
	if err != nil {
		return err
	}
	s.ClientConversation = client.NewConversation()
	return nil
}
