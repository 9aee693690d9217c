package sqs

import (
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/adaptertest"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/testenv"
)

func conforming(t *testing.T, cfg config.Config) adapters.Broker {
	return must(New(cfg, Options{Logger: slog.New(slog.DiscardHandler)}))(t)
}

func TestConformance(t *testing.T) {
	t.Parallel()
	adaptertest.Run(t, adaptertest.Harness{URL: testenv.SQS(t), New: conforming, OneGroup: true})
}

func TestConformanceWithFanout(t *testing.T) {
	t.Parallel()
	broker := testenv.SQSFanout(t)
	keepsOrder := sync.OnceValue(func() bool { return keepsGroupOrder(t, broker) })
	adaptertest.Run(t, adaptertest.Harness{URL: broker, New: func(t *testing.T, cfg config.Config) adapters.Broker {
		if ofTwoMembers.MatchString(t.Name()) && !keepsOrder() {
			t.Skip("this stand-in breaks a FIFO group's order when it passes to another reader")
		}
		return conforming(t, cfg)
	}})
}

var ofTwoMembers = regexp.MustCompile(`strict.*member`)

// keepsGroupOrder asks a stand-in, with the plain SDK, for a group whose
// visibility has run out. Unpatched, moto 5.1 begins with the second message.
func keepsGroupOrder(t *testing.T, broker string) bool {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	c := sqs.New(sqs.Options{
		BaseEndpoint: new(must(url.Parse(broker))(t).Query().Get("endpoint")), Region: "eu-west-1",
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""), HTTPClient: client,
	})
	queue := must(c.CreateQueue(t.Context(), &sqs.CreateQueueInput{
		QueueName: new(testenv.Name(t) + ".fifo"), Attributes: map[string]string{"FifoQueue": "true"},
	}))(t).QueueUrl
	for _, body := range []string{"1", "2"} {
		must(c.SendMessage(t.Context(), &sqs.SendMessageInput{QueueUrl: queue, MessageBody: &body, MessageGroupId: new("g"), MessageDeduplicationId: &body}))(t)
	}
	receive := &sqs.ReceiveMessageInput{QueueUrl: queue, MaxNumberOfMessages: 10, VisibilityTimeout: 1}
	must(c.ReceiveMessage(t.Context(), receive))(t)
	time.Sleep(1200 * time.Millisecond)
	again := must(c.ReceiveMessage(t.Context(), receive))(t).Messages
	return len(again) > 0 && *again[0].Body == "1"
}
