package sqs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
)

var changing = []string{"CreateQueue", "SetQueueAttributes", "TagQueue", "CreateTopic", "SetTopicAttributes", "Subscribe"}

func TestVerifyNamesAllThatIsMissingAndChangesNothing(t *testing.T) {
	both(t, func(r *rig) {
		r.cfg.Topology = config.TopologyVerify
		b := r.broker()
		wantError(r.T, b.Provision(r.Context()), b.layout.topics["orders"].String(), inbox(b).String(), r.name+"-billing-replay", r.name+"-billing-dlq")
		if n := r.requests(changing...); n != 0 {
			r.Fatalf("%d changes", n)
		}

		r.cfg.Topology = config.TopologyCreate
		r.provisioned()
		before := r.requests(changing...)
		r.ok(b.Provision(r.Context()))
		r.send(b, order("", "m"))
		r.wantBodies(r.take(r.subscribe(b, "billing"), 1), "m")
		unlisted := order("", "m")
		unlisted.Message.Topic = r.name + "-unlisted"
		r.wantRefused(r.try(b, unlisted))
		if n := r.requests(changing...) - before; n != 0 {
			r.Fatalf("%d changes", n)
		}
	})
}

func TestManyProcessesProvisionAtOnce(t *testing.T) {
	both(t, func(r *rig) {
		var all sync.WaitGroup
		for range 4 {
			b := r.broker()
			all.Go(func() {
				if err := b.Provision(r.Context()); err != nil {
					r.Error(err)
				}
			})
		}
		all.Wait()
	})
}

// A laggard denies each new queue for a second, as AWS may.
type laggard struct {
	next  aws.HTTPClient
	until atomic.Pointer[time.Time]
}

func (l *laggard) Do(req *http.Request) (*http.Response, error) {
	if strings.HasSuffix(req.Header.Get("X-Amz-Target"), ".CreateQueue") {
		defer func() { l.until.Store(new(time.Now().Add(time.Second))) }()
	} else if until := l.until.Load(); until != nil && time.Now().Before(*until) {
		w := httptest.NewRecorder()
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"__type":"com.amazonaws.sqs#QueueDoesNotExist","message":"The specified queue does not exist."}`)
		return w.Result(), nil
	}
	return l.next.Do(req)
}

func TestProvisionWaitsForANewQueueToBeUsable(t *testing.T) {
	r := plain(t)
	r.cfg.Subscriptions = nil
	b := r.broker()
	b.configure = func(c *aws.Config) { c.HTTPClient = &laggard{next: c.HTTPClient} }
	r.ok(b.Provision(r.Context()))
	r.send(b, order("", "first"))
}

func TestVerifyRefusesASubscriptionThatIsMissingOrNotRaw(t *testing.T) {
	r := fanout(t)
	topic := inbox(r.provisioned()).topic.found.Load().address
	subscription := must(r.sns.ListSubscriptionsByTopic(r.Context(), &sns.ListSubscriptionsByTopicInput{TopicArn: &topic}))(t).Subscriptions[0].SubscriptionArn
	r.cfg.Topology = config.TopologyVerify
	must(r.sns.SetSubscriptionAttributes(r.Context(), &sns.SetSubscriptionAttributesInput{
		SubscriptionArn: subscription, AttributeName: new(rawSetting), AttributeValue: new("false"),
	}))(t)
	wantError(t, r.broker().Provision(r.Context()), rawSetting)
	must(r.sns.Unsubscribe(r.Context(), &sns.UnsubscribeInput{SubscriptionArn: subscription}))(t)
	wantError(t, r.broker().Provision(r.Context()), "is not subscribed")
}

func TestAGroupsQueueAdmitsItsTopicAndKeepsOtherStatements(t *testing.T) {
	r := fanout(t)
	b := r.provisioned()
	queue, topic := r.url(inbox(b)), inbox(b).topic.found.Load().address
	statements := func() string {
		var policy struct {
			Statement []struct {
				Sid       string
				Condition map[string]map[string]string
			}
		}
		r.ok(json.Unmarshal([]byte(r.settings(queue)[policySetting]), &policy))
		return fmt.Sprint(policy.Statement)
	}
	ours := "{ map[ArnEquals:map[aws:SourceArn:" + topic + "]]}"
	if got := statements(); got != "["+ours+"]" {
		t.Fatalf("got %s", got)
	}
	theirs := `{"Statement":{"Sid":"theirs","Effect":"Deny","Principal":"*","Action":"sqs:PurgeQueue"}}`
	must(r.sqs.SetQueueAttributes(r.Context(), &sqs.SetQueueAttributesInput{QueueUrl: queue, Attributes: map[string]string{policySetting: theirs}}))(t)
	r.provisioned()
	r.provisioned()
	if got := statements(); got != "[{theirs map[]} "+ours+"]" {
		t.Fatalf("got %s", got)
	}
}

func TestAnExistingTopicIsSubscribedToAndNotMade(t *testing.T) {
	r := fanout(t)
	topic := must(r.sns.CreateTopic(r.Context(), &sns.CreateTopicInput{Name: &r.name}))(t).TopicArn
	r.orders(func(t *config.Topic) { t.SQS.ARN = *topic })
	b := r.provisioned()
	batch := orders(4)
	for i := range batch {
		batch[i].Message.Body = bytes.Repeat([]byte("x"), 100<<10) // three are too many for its 256 KiB
	}
	r.send(b, batch...)
	r.wantDepth(inbox(b), 4, 0)
	if n := r.requests("CreateTopic", "SetTopicAttributes"); n != 0 {
		t.Errorf("%d changes to the topic", n)
	}
}

func TestAnotherServicesGroupIsRefused(t *testing.T) {
	r := plain(t)
	subscriptions := r.cfg.Subscriptions
	r.cfg.Subscriptions = nil
	r.provisioned() // a publisher makes the queue, for no group
	r.cfg.Subscriptions = subscriptions
	r.provisioned()

	r.billing(func(s *config.Subscription) { s.Group = r.name + ".audit" })
	b := r.broker()
	wantError(t, b.Provision(r.Context()), "subscriptions.billing.topics", r.name+".billing", "fanout=sns")
	_, err := b.Subscribe(r.Context(), "billing")
	wantError(t, err, "fanout=sns")

	r.billing(func(s *config.Subscription) { s.Group = r.name + "-billing" })
	wantError(t, r.broker().Provision(r.Context()), "subscriptions.billing.group", "collides")
}

func TestVersion1TagsAreHonoured(t *testing.T) {
	r := plain(t)
	must(r.sqs.CreateQueue(r.Context(), &sqs.CreateQueueInput{
		QueueName: new(r.name + "-orders"), Tags: map[string]string{"ferry-v": "1", "ferry-group": "prod.audit"},
	}))(t)
	wantError(t, r.broker().Provision(r.Context()), `"prod.audit"`)
}

func TestAnExistingQueueIsNeverMadeOrChanged(t *testing.T) {
	r := plain(t)
	r.orders(func(t *config.Topic) { t.SQS.Queue = r.name + "-theirs" })
	wantError(t, r.broker().Provision(r.Context()), "topics.orders.sqs.queue", "does not exist")

	queue := r.createQueue(r.name+"-theirs", map[string]string{"VisibilityTimeout": "7"})
	for _, name := range []string{r.name + "-theirs", *queue} {
		r.orders(func(t *config.Topic) { t.SQS.Queue = name })
		var log bytes.Buffer
		b := must(New(r.cfg, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}))(t)
		r.ok(b.Provision(r.Context()))
		r.send(b, order("", "m"))
		s := r.subscribe(b, "billing")
		r.ack(s, r.take(s, 1)...)
		r.ok(errors.Join(s.Close(r.Context()), b.Close(r.Context())))
		if n := strings.Count(log.String(), "unchecked: whether another group"); n != 1 {
			t.Errorf("want one warning, got %q", &log)
		}
	}
	if n := r.requests("SetQueueAttributes", "TagQueue"); n != 0 || r.settings(queue)["VisibilityTimeout"] != "7" {
		t.Errorf("%d changes, and the settings are %v", n, r.settings(queue))
	}
}

func TestNothingIsPublishedToAQueueThatNobodyReads(t *testing.T) {
	both(t, func(r *rig) {
		r.createQueue(r.name+"-theirs", nil)
		r.billing(func(s *config.Subscription) { s.SQS.Queue = r.name + "-theirs" })
		r.wantRefused(r.try(r.provisioned(), order("", "m")))
	})
}

func TestARedriveThatCutsAttemptsShortIsRefused(t *testing.T) {
	both(t, func(r *rig) {
		target := r.settings(r.createQueue(r.name+"-target", nil))["QueueArn"]
		redrive := map[string]string{"RedrivePolicy": `{"deadLetterTargetArn":"` + target + `","maxReceiveCount":"6"}`}
		r.createQueue(r.name+"-theirs", redrive)
		r.billing(func(s *config.Subscription) { s.SQS.Queue = r.name + "-theirs" })
		wantError(r.T, r.broker().Provision(r.Context()), "subscriptions.billing.retry.attempts", "maxReceiveCount")
		r.billing(func(s *config.Subscription) { s.Retry.Attempts = 5 })
		b := r.provisioned()

		must(r.sqs.SetQueueAttributes(r.Context(), &sqs.SetQueueAttributesInput{QueueUrl: r.url(billing(b).dead), Attributes: redrive}))(r.T)
		wantError(r.T, b.Provision(r.Context()), "subscriptions.billing.dead_letters", "redrive policy")
	})
}

func TestADeadLetterQueueThatIsTooSmallOrBriefIsRefusedOrRaised(t *testing.T) {
	r := fanout(t) // ElasticMQ keeps no retention
	dead := r.url(billing(r.provisioned()).dead)
	must(r.sqs.SetQueueAttributes(r.Context(), &sqs.SetQueueAttributesInput{
		QueueUrl: dead, Attributes: map[string]string{sizeSetting: "262144", retentionSetting: "3600"},
	}))(t)
	r.cfg.Topology = config.TopologyVerify
	wantError(t, r.broker().Provision(r.Context()), sizeSetting, "dead_letters.retention")
	r.cfg.Topology = config.TopologyCreate
	r.provisioned()
	if got := r.settings(dead); got[sizeSetting] != "1048576" || got[retentionSetting] != "1209600" {
		t.Errorf("got %v", got)
	}
}

// failedProvision returns the error of a Provision that has to fail in seconds.
func failedProvision(t *testing.T, endpoint string, configure func(*aws.Config)) error {
	t.Helper()
	cfg := offline("sqs://eu-west-1?endpoint="+endpoint, nil, map[string]config.Subscription{"billing": {Topics: []string{"orders"}}})
	b := must(New(cfg, Options{Configure: configure}))(t)
	defer b.Close(t.Context())
	b.timing.call = 3 * time.Second
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	err := b.Provision(ctx)
	if wantError(t, err, "sqs://eu-west-1 at "+endpoint); ctx.Err() != nil || strings.Contains(err.Error(), "s3cret") {
		t.Fatalf("got %v, too late or with the secret", err)
	}
	batch := []adapters.Outgoing{order("", "m")}
	if b.Send(ctx, batch); !errors.Is(batch[0].Err, adapters.ErrRefused) {
		t.Errorf("a send gave %v, want a refusal", batch[0].Err)
	}
	return err
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	t.Parallel()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func TestAnUnreachableEndpointFailsProvision(t *testing.T) {
	server := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	wantError(t, failedProvision(t, server.URL, nil), "GetQueueUrl")
}

func TestASilentEndpointFailsProvision(t *testing.T) {
	server := serve(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	wantError(t, failedProvision(t, server.URL, nil), "deadline exceeded")
}

func TestARefusedSignatureFailsProvisionWithoutTheToken(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, `{"__type":"InvalidSignatureException","message":"The signature does not match.\n\nx-amz-security-token:s3cret"}`)
	})
	wantError(t, failedProvision(t, server.URL, nil), "The signature does not match.")
}

func TestMissingCredentialsFailProvisionWithoutASecret(t *testing.T) {
	server := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was made") })
	wantError(t, failedProvision(t, server.URL, func(c *aws.Config) {
		c.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{}, &processcreds.ProviderError{Err: errors.New("parse failed of process output: s3cret")}
		})
	}), "no AWS credentials", "credential_process")
}

func TestAnEmptyCredentialChainFailsProvision(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request was made") }))
	defer server.Close()
	for _, name := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE",
		"AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.URL)
	wantError(t, failedProvision(t, server.URL, nil), "no AWS credentials")
}
