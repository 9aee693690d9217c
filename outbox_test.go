package ferry_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/producer/outbox"
)

// An outboxService has a subscription "billing" to the topic "orders".
type outboxService struct {
	*testing.T
	*ferry.Client
	db *sql.DB
}

func newOutboxService(t *testing.T, settings string) outboxService {
	t.Parallel()
	dir := t.TempDir()
	file, path := filepath.Join(dir, "ferry.yaml"), filepath.Join(dir, "app.db")
	s := outboxService{T: t}
	s.must(os.WriteFile(file, []byte(`
broker: memory://
idempotency: {store: none}
subscriptions: {billing: {topics: [orders]}, bulk: {topics: [orders], batch: {size: 1}}}
`+strings.ReplaceAll(settings, "STORE", "sqlite://"+path)), 0o600))
	var err error
	s.Client, err = ferry.Open(t.Context(), file, ferry.WithLogger(slog.New(slog.DiscardHandler)))
	s.must(err)
	s.db, err = sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)")
	s.must(err)
	t.Cleanup(func() { s.must(errors.Join(s.Close(), s.db.Close())) })
	return s
}

func (s outboxService) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s outboxService) wantError(err error, words string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		s.Fatalf("got %v, want an error with %q", err, words)
	}
}

func (s outboxService) add(ctx context.Context, m *ferry.Message) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := s.Outbox().Add(ctx, tx, m); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func (s outboxService) start(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() { result <- s.Client.Run(ctx) }()
	return result
}

func (s outboxService) await(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s; health: %v", what, s.Health())
		}
	}
}

func (s outboxService) empty() bool {
	backlog, err := s.Outbox().Backlog(s.Context())
	s.must(err)
	return backlog == outbox.Backlog{}
}

func TestOutboxWithoutAStoreNamesTheSetting(t *testing.T) {
	s := newOutboxService(t, "")
	s.wantError(s.add(t.Context(), &ferry.Message{Topic: "orders"}), "set outbox.store")
}

func TestRunRelaysWithoutAHandlerUntilClose(t *testing.T) {
	s := newOutboxService(t, "outbox: {store: STORE}")
	s.wantError(s.Health(), "not running")
	result := s.start(t.Context())
	s.must(s.add(t.Context(), &ferry.Message{Topic: "orders"}))
	s.await("the relay", func() bool { return s.empty() && s.Health() == nil })
	s.wantError(s.Client.Run(t.Context()), "already running")
	s.wantError(s.Handle("billing", ferry.HandlerFunc(func(context.Context, *ferry.Message) error { return nil })), "Run has begun")

	s.must(s.add(t.Context(), &ferry.Message{Topic: "orders"}))
	s.must(s.Close())
	s.must(<-result)
	s.wantError(s.Client.Run(t.Context()), "after Close")
}

func TestFailingRelayTurnsHealthBad(t *testing.T) {
	s := newOutboxService(t, "outbox: {store: STORE}")
	s.start(t.Context())
	s.await("good health", func() bool { return s.Health() == nil })
	_, err := s.db.Exec("DROP TABLE ferry_outbox_relay")
	s.must(err)
	s.await("bad health", func() bool { return s.Health() != nil })
	s.wantError(s.Health(), "outbox relay: ")
}

func TestExternalRelayLeavesTheRowsAlone(t *testing.T) {
	s := newOutboxService(t, "outbox: {store: STORE, relay: external}")
	s.must(s.add(t.Context(), &ferry.Message{Topic: "orders"}))
	s.wantError(s.Client.Run(t.Context()), "nothing to run")
	if s.empty() {
		t.Error("the row was relayed")
	}
}

func TestRelayOutlivesTheDrain(t *testing.T) {
	s := newOutboxService(t, "outbox: {store: STORE}")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	s.must(s.HandleBatch("bulk", ferry.BatchHandlerFunc(func(ctx context.Context, _ []*ferry.Message) error {
		stop()
		time.Sleep(200 * time.Millisecond) // a relay that stopped with the consumer would be gone
		return s.add(ctx, &ferry.Message{Topic: "receipts"})
	})))
	s.must(s.Publish(ctx, &ferry.Message{Topic: "orders"}))
	s.must(s.Client.Run(ctx))
	if done := s.Stats("bulk").Done; done != 1 || !s.empty() {
		t.Errorf("%d messages are done, and the outbox is empty: %v", done, s.empty())
	}
}
