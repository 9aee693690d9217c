package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/testenv"
)

// The cases take turns, because a server is slow to start.
func TestOnAServerOfItsOwn(t *testing.T) {
	t.Parallel()
	server := testenv.Private(t, "rabbitmq", testenv.Options{})
	server.Ctl("eval", `
		rabbit_auth_backend_internal:add_user(<<"narrow">>, <<"narrow-secret">>, <<"test">>),
		rabbit_auth_backend_internal:set_permissions(<<"narrow">>, <<"/">>, <<"^$">>, <<".*">>, <<".*">>, <<"test">>),
		rabbit_auth_backend_internal:set_topic_permissions(<<"narrow">>, <<"/">>, <<"guarded">>, <<"^order">>, <<".*">>, <<"test">>),
		{ok, File} = application:get_env(rabbit, enabled_plugins_file),
		ok = file:write_file(File, "[rabbitmq_auth_mechanism_ssl]."),
		{ok, _, _} = rabbit_plugins:ensure(File),
		application:set_env(rabbit, auth_mechanisms, ['PLAIN', 'EXTERNAL']),
		application:set_env(rabbit, ssl_cert_login_from, common_name).`)
	for _, c := range []struct {
		name string
		run  func(*rig, *testenv.Server)
	}{
		{"a client certificate is the login", certificateLogin},
		{"a user who may not configure works under verify", narrowUser},
		{"under a memory alarm deadlines hold and acks get through", memoryAlarm},
		{"retries that are pending at a crash all come back", crashWithRetries},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(newRig(t, server.URL), server) })
	}
}

func certificateLogin(r *rig, server *testenv.Server) {
	_, host, _ := strings.Cut(server.Env["FERRY_TEST_RABBITMQ_TLS"], "@")
	r.cfg.Broker = "amqps://" + host
	r.cfg.RabbitMQ.TLS = clientTLS(server.Env["FERRY_TEST_CERTS"])
	r.opts.Configure = func(c *amqp.Config) {
		if len(c.SASL) != 1 || c.SASL[0].Mechanism() != "EXTERNAL" {
			r.Error("a password is offered")
		}
	}
	b := r.open()
	r.publish(b, "mutual")
	r.expect(r.subscribe(b), "mutual")
}

func narrowUser(r *rig, _ *testenv.Server) {
	r.topic(func(t *config.Topic) { t.Name = "guarded" })
	r.open()
	r.cfg.Broker = strings.Replace(r.url, testenv.User+":"+testenv.Password, "narrow:narrow-secret", 1)
	mentions(r, r.broker().Provision(r.ctx()), "may not declare", "set topology to verify")

	r.cfg.Topology = config.TopologyVerify
	b := r.open()
	batch := outgoing(adapters.ToTopic, "before", "forbidden", "after")
	batch[1].Message.Type = "refund.paid"
	b.Send(r.ctx(), batch)
	r.ok(errors.Join(batch[0].Err, batch[2].Err))
	mentions(r, batch[1].Err, "refund.paid")
	r.refused(try(r.ctx(), b, batch[1:2]), "refund.paid")
	s := r.subscribe(b)
	r.expect(s, "before")
	if r.receive(s, 1)[0].Message.ID == "before" { // its first confirm went down with the channel
		r.expect(s, "after")
	}
}

func memoryAlarm(r *rig, server *testenv.Server) {
	b, doomed := r.open(), r.open()
	s := r.subscribe(b)
	r.publish(b, "acked", "kept")
	held := r.expect(s, "acked", "kept")
	r.send(doomed, sized(1<<20, outgoing(adapters.ToDeadLetters, "warm")))
	ch := r.admin()

	server.Ctl("set_vm_memory_high_watermark", "absolute", "1")
	blocked := func(b *Broker, batch []adapters.Outgoing) {
		r.await("the alarm to show", func() bool {
			err := r.returns("Send", func(ctx context.Context) error { return try(ctx, b, batch) })
			return err != nil && strings.Contains(err.Error(), "blocks publishing (low on memory)")
		})
	}
	blocked(b, outgoing(adapters.ToDeadLetters, "small"))
	blocked(doomed, sized(1<<20, outgoing(adapters.ToDeadLetters, numbers(0, 16)...))) // fills the socket
	r.refused(try(r.within(quiet/5), b, outgoing(adapters.ToTopic, "refused")), "low on memory")
	r.ok(r.returns("Close", doomed.Close))

	r.ack(s, held[0])
	r.ok(s.Close(r.ctx()))
	r.await("the ack to be stored", func() bool {
		return must(ch.QueueDeclarePassive(r.queue, true, false, false, false, nil)).Messages == 1
	})
	s = r.subscribe(b)
	r.expect(s, "kept")

	outcome := make(chan error, 1)
	go func() { outcome <- try(r.ctx(), b, outgoing(adapters.ToTopic, "waited")) }()
	server.Ctl("set_vm_memory_high_watermark", "0.6")
	r.ok(<-outcome)
	r.expect(s, "waited")
}

func crashWithRetries(r *rig, server *testenv.Server) {
	b := r.open()
	s := r.subscribe(b)
	r.publish(b, "held")
	lease := r.expect(s, "held")[0].Receipt.Lease
	retries := outgoing(adapters.ToGroup, numbers(0, 50)...)
	for i := range retries {
		retries[i].Delay, retries[i].State = []time.Duration{time.Second, 10 * time.Second}[i%2], fmt.Append(nil, "state ", i)
	}
	s.Pause(true) // so that none is taken before the crash
	r.send(b, retries)
	server.Kill()
	r.await("the lease to be lost", lease.Lost)
	mentions(r, s.Health(), r.queue)
	s.Pause(false)
	server.Start()

	missing := append(numbers(0, 50), "held")
	for len(missing) > 0 {
		d := r.receive(s, 1)[0]
		if id := d.Message.ID; id != "held" && string(d.State) != "state "+id {
			r.Fatalf("%s came back with the state %q", id, d.State)
		}
		missing = slices.DeleteFunc(missing, func(id string) bool { return id == d.Message.ID })
	}
	r.await("health", func() bool { return s.Health() == nil })
	r.publish(b, "after")
}
