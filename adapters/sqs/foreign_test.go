package sqs

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	snstypes "github.com/aws/aws-sdk-go-v2/service/sns/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
)

const lookalike = `{"Type":"Notification","MessageId":"inner","TopicArn":"arn:aws:sns:eu-west-1:1:t","Message":"inside"}`

func text(value string) types.MessageAttributeValue {
	return types.MessageAttributeValue{DataType: new("String"), StringValue: &value}
}

// atTheLimit is a message of the largest size with the most attributes.
func atTheLimit() (string, map[string]types.MessageAttributeValue) {
	attributes := map[string]types.MessageAttributeValue{}
	for i := range maxAttributes {
		attributes[fmt.Sprint("a", i)] = text("v")
	}
	return strings.Repeat("x", maxMessage-maxAttributes*len("a0Stringv")), attributes
}

func TestThePlainSDKReadsWhatFerryPublishes(t *testing.T) {
	both(t, func(r *rig) {
		b := r.provisioned()
		r.send(b, adapters.Outgoing{Message: message.Message{
			Topic: "orders", ID: "id-1", Type: "order.placed", Key: []byte("customer 4"), Body: []byte("{\"é\":\r\n1}"),
			Time:    time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
			Headers: message.Headers{{Key: "tenant", Value: []byte("acme")}, {Key: "digest", Value: []byte{0, 255}}},
		}})
		raw := must(r.sqs.ReceiveMessage(r.Context(), &sqs.ReceiveMessageInput{
			QueueUrl: r.url(inbox(b)), WaitTimeSeconds: 10, MessageAttributeNames: []string{"All"},
		}))(r.T).Messages[0]
		got := map[string]string{"body": *raw.Body}
		for name, a := range raw.MessageAttributes {
			got[name] = aws.ToString(a.StringValue) + string(a.BinaryValue)
		}
		want := map[string]string{
			"body": "{\"é\":\r\n1}", "ferry-v": "1", "ferry-id": "id-1", "ferry-type": "order.placed", "ferry-key": "customer 4",
			"ferry-time": "2026-01-02T03:04:05Z", "tenant": "acme", "digest": "\x00\xff",
		}
		if inbox(b).topic != nil {
			delete(want, "digest")
			want["ferry-headers"] = `[["digest","base64:AP8="]]`
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			r.Errorf("got  %q\nwant %q", got, want)
		}
	})
}

func TestFerryReadsWhatThePlainSDKSends(t *testing.T) {
	r := plain(t)
	b := r.provisioned()
	sent := must(r.sqs.SendMessage(r.Context(), &sqs.SendMessageInput{
		QueueUrl: r.url(inbox(b)), MessageBody: new(lookalike), MessageGroupId: new("a-tenant"),
		MessageAttributes: map[string]types.MessageAttributeValue{
			"count":  {DataType: new("Number"), StringValue: new("7")},
			"digest": {DataType: new("Binary.md5"), BinaryValue: []byte{0, 1}},
		},
	}))(t)
	d := r.take(r.subscribe(b, "billing"), 1)[0]
	wantSame(t, d.Message, message.Message{Body: []byte(lookalike), Headers: message.Headers{
		{Key: "count", Value: []byte("7")}, {Key: "digest", Value: []byte{0, 1}},
	}})
	m := d.Message
	if m.ID != "" || d.ForeignID != *sent.MessageId || m.Topic != "orders" || time.Since(m.Time).Abs() > time.Hour ||
		m.Origin != (message.Origin{Topic: inbox(b).name, ID: *sent.MessageId}) {
		t.Errorf("got %+v", d)
	}
}

func TestAnotherClientsMessageHasItsTopicWhenAGroupReadsSeveral(t *testing.T) {
	r := fanout(t)
	r.cfg.Topics["refunds"] = config.Topic{Name: r.name + ".refunds"}
	r.billing(func(s *config.Subscription) { s.Topics = []string{"orders", "refunds"} })
	b := r.provisioned()
	for name, p := range b.layout.topics {
		must(r.sns.Publish(r.Context(), &sns.PublishInput{TopicArn: &p.found.Load().address, Message: &name}))(t)
	}
	for _, d := range r.take(r.subscribe(b, "billing"), 2) {
		if d.Message.Topic != string(d.Message.Body) {
			t.Errorf("a message to %s has the topic %q", d.Message.Body, d.Message.Topic)
		}
	}
}

func TestAMessageAtEveryLimitFitsItsDeadLettersBare(t *testing.T) {
	both(t, func(r *rig) {
		b := r.provisioned()
		body, attributes := atTheLimit()
		must(r.sqs.SendMessage(r.Context(), &sqs.SendMessageInput{QueueUrl: r.url(inbox(b)), MessageBody: &body, MessageAttributes: attributes}))(r.T)
		d := r.take(r.subscribe(b, "billing"), 1)[0]
		d.Message.ID = d.ForeignID
		letter := routed(adapters.ToDeadLetters, adapters.Outgoing{Message: d.Message, State: []byte("{}")})[0]
		if err := r.try(b, letter); !errors.Is(err, adapters.ErrTooLarge) {
			r.Fatalf("with its state: %v", err)
		}
		letter.Bare = true
		r.send(b, letter)
		wantSame(r.T, must(r.letters(b))(r.T)[0].Message, d.Message)
	})
}

func TestAnEnvelopeIsUnwrappedExactlyOnce(t *testing.T) {
	r := fanout(t)
	queue := r.createQueue(r.name+"-theirs", nil)
	topic := must(r.sns.CreateTopic(r.Context(), &sns.CreateTopicInput{Name: &r.name}))(t).TopicArn
	must(r.sns.Subscribe(r.Context(), &sns.SubscribeInput{TopicArn: topic, Protocol: new("sqs"), Endpoint: new(r.settings(queue)["QueueArn"])}))(t)
	r.billing(func(s *config.Subscription) { s.SQS = config.SQSSubscription{Queue: *queue, Envelope: "sns"} })
	b := r.provisioned()
	s := r.subscribe(b, "billing")

	sent := must(r.sns.Publish(r.Context(), &sns.PublishInput{TopicArn: topic, Message: new(lookalike), MessageAttributes: map[string]snstypes.MessageAttributeValue{
		"digest": {DataType: new("Binary"), BinaryValue: []byte{0, 1}},
		"tenant": {DataType: new("String"), StringValue: new("acme")},
	}}))(t)
	want := message.Message{Body: []byte(lookalike), Headers: message.Headers{{Key: "digest", Value: []byte{0, 1}}, {Key: "tenant", Value: []byte("acme")}}}
	d := r.take(s, 1)[0]
	wantSame(t, d.Message, want)
	if d.ForeignID != *sent.MessageId {
		t.Errorf("got the id %q, want SNS's %q", d.ForeignID, *sent.MessageId)
	}

	r.send(b, routed(adapters.ToGroup, adapters.Outgoing{Message: d.Message})...)
	wantSame(t, r.take(s, 1)[0].Message, want)
	r.send(b, routed(adapters.ToDeadLetters, adapters.Outgoing{Message: d.Message, Bare: true})...)
	wantSame(t, must(r.letters(b))(t)[0].Message, want)
}
