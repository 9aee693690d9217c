package e2e

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/internal/embedded"
	"github.com/ferry/ferry/internal/testenv"
	"github.com/ferry/ferry/producer/outbox"
)

func (s *service) embedded() bool { return s.broker == "memory" || s.broker == "local" }

// openWithOutbox returns a client, and a way to commit messages to its outbox.
func (s *service) openWithOutbox() (*ferry.Client, func(...*ferry.Message)) {
	path := filepath.Join(s.dir, "app.db")
	driver, source, store := "sqlite", path+"?_pragma=busy_timeout(60000)", "sqlite://"+path
	if !s.embedded() {
		driver, source, store = "pgx", testenv.Postgres(s), testenv.Postgres(s)
	}
	db, err := sql.Open(driver, source)
	s.must(err)
	s.Cleanup(func() {
		if driver == "pgx" {
			_, err = db.Exec("DROP SCHEMA IF EXISTS " + s.name + " CASCADE")
		}
		s.must(errors.Join(err, db.Close()))
	})
	file := s.configFile()
	text, err := os.ReadFile(file)
	s.must(err)
	s.must(os.WriteFile(file, fmt.Appendf(text, "outbox: {store: %q}\ntables: {schema: %s}\n", store, s.name), 0o600))
	client := s.openFile(file)
	return client, func(msgs ...*ferry.Message) {
		tx, err := db.Begin()
		s.must(err)
		s.must(errors.Join(client.Outbox().Add(s.Context(), tx, msgs...), tx.Commit()))
	}
}

// awaitSetAside waits until n rows are set aside, and returns them.
func (s *service) awaitSetAside(client *ferry.Client, n int) (rows []outbox.Row) {
	s.Helper()
	s.await(fmt.Sprint(n, " rows to be set aside"), func() bool {
		rows = nil
		for row, err := range client.Outbox().SetAside(s.Context()) {
			s.must(err)
			rows = append(rows, row)
		}
		return len(rows) == n
	})
	return rows
}

func TestOutboxKeepsAKeysOrderAndSetsAsideWhatIsTooLarge(t *testing.T) {
	onEveryBroker(t, func(s *service) {
		s.topic = "ordered: true"
		client, commit := s.openWithOutbox()
		s.start(client, succeed)
		large := order("a-large", "a")
		size := 1100 << 10
		if s.embedded() {
			size = embedded.MaxSize
		}
		large.Headers = ferry.Headers{{Key: "h", Value: []byte(strings.Repeat("x", size))}}
		commit(order("a1", "a"), order("a2", "a"), large, order("a3", "a"), order("b1", "b"))
		commit(order("a4", "a"), order("b2", "b"))

		row := s.awaitSetAside(client, 1)[0]
		s.awaitDone(client, 4)
		s.wantCalls("a", "a1#1 a2#1")
		s.wantCalls("b", "b1#1 b2#1")
		s.must(client.Outbox().Discard(s.Context(), row.Seq))
		s.awaitDone(client, 6)
		s.wantCalls("a", "a1#1 a2#1 a3#1 a4#1")
	})
}

func TestOutboxSetsAsideATypeThatRabbitMQCannotRouteBy(t *testing.T) {
	s := newService(t, "rabbitmq")
	client, commit := s.openWithOutbox()
	s.start(client, succeed)
	invalid := order("invalid", "a")
	invalid.Type = strings.Repeat("x", 256)
	commit(invalid, order("b1", "b"))
	s.awaitSetAside(client, 1)
	s.awaitDone(client, 1)
}

func TestOutboxSetsAsideARecordThatKafkaRejects(t *testing.T) {
	s := newService(t, "kafka")
	admin, err := sarama.NewClusterAdmin(strings.Split(strings.TrimPrefix(s.url, "kafka://"), ","), sarama.NewConfig())
	s.must(err)
	s.must(errors.Join(admin.CreateTopic(s.name+".orders", &sarama.TopicDetail{
		NumPartitions: 2, ReplicationFactor: 1, ConfigEntries: map[string]*string{"cleanup.policy": new("compact")},
	}, false), admin.Close()))
	client, commit := s.openWithOutbox()
	s.start(client, succeed)
	commit(&ferry.Message{ID: "no key", Topic: "orders"}, order("b1", "b"))
	s.awaitSetAside(client, 1)
	s.awaitDone(client, 1)
}
