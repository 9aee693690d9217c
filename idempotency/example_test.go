package idempotency_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/idempotency"
	dedupe "github.com/ferry/ferry/idempotency/memory"
	"github.com/ferry/ferry/idempotency/sqlite"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
)

// The key is the same on every attempt, so the bank can tell a repeat from a new charge.
func ExampleKey() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cfg := config.Config{
		Broker:      "memory://",
		Idempotency: config.Idempotency{Store: "memory://"},
		Subscriptions: map[string]config.Subscription{"billing": {
			Topics:      []string{"orders"},
			Idempotency: config.KeyRule{Key: []config.KeyPart{{JSON: "/order"}}}, // by default, the message's ID
			Retry:       config.Retry{Delays: []time.Duration{time.Millisecond}},
		}},
	}
	broker, err := memory.New(cfg, memory.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())
	if err := broker.Provision(ctx); err != nil {
		panic(err)
	}
	store := dedupe.New()
	defer store.Close()
	c, err := consumer.New(cfg, broker, consumer.Options{Store: store})
	if err != nil {
		panic(err)
	}
	defer c.Close()

	err = c.Handle("billing", message.HandlerFunc(func(ctx context.Context, m *message.Message) error {
		fmt.Println("POST /charges with Idempotency-Key:", idempotency.Key(ctx))
		if m.Attempt == 1 {
			return errors.New("no answer")
		}
		stop()
		return nil
	}))
	if err != nil {
		panic(err)
	}

	p, err := producer.New(cfg, broker, producer.Options{})
	if err != nil {
		panic(err)
	}
	defer p.Close(context.Background())
	if err := p.Publish(ctx, &message.Message{Topic: "orders", Body: []byte(`{"order": "o-17"}`)}); err != nil {
		panic(err)
	}
	if err := c.Run(ctx); err != nil {
		panic(err)
	}
	// Output:
	// POST /charges with Idempotency-Key: o-17
	// POST /charges with Idempotency-Key: o-17
}

// The write of a failed attempt is rolled back, and that of the next commits with the
// dedupe record.
func ExampleInTx() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "ledger.db")

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cfg := config.Config{
		Broker:      "memory://",
		Idempotency: config.Idempotency{Store: "sqlite://" + file},
		Subscriptions: map[string]config.Subscription{"ledger": {
			Topics: []string{"payments"},
			Retry:  config.Retry{Delays: []time.Duration{time.Millisecond}},
		}},
	}
	broker, err := memory.New(cfg, memory.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())
	if err := broker.Provision(ctx); err != nil {
		panic(err)
	}
	store, err := sqlite.Open(ctx, cfg, sqlite.Options{})
	if err != nil {
		panic(err)
	}
	defer store.Close()
	c, err := consumer.New(cfg, broker, consumer.Options{Store: store})
	if err != nil {
		panic(err)
	}
	defer c.Close()

	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(10000)") // the store's database
	if err != nil {
		panic(err)
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, `CREATE TABLE entries (payment TEXT)`); err != nil {
		panic(err)
	}

	err = c.Handle("ledger", idempotency.InTx(db, func(ctx context.Context, tx *sql.Tx, m *message.Message) error {
		fmt.Println("write", m.ID)
		if _, err := tx.ExecContext(ctx, `INSERT INTO entries VALUES (?)`, m.ID); err != nil {
			return err
		}
		if m.Attempt == 1 {
			return errors.New("a failure after the write")
		}
		stop()
		return nil
	}))
	if err != nil {
		panic(err)
	}

	p, err := producer.New(cfg, broker, producer.Options{})
	if err != nil {
		panic(err)
	}
	defer p.Close(context.Background())
	if err := p.Publish(ctx, &message.Message{ID: "payment-1", Topic: "payments"}); err != nil {
		panic(err)
	}
	if err := c.Run(ctx); err != nil {
		panic(err)
	}

	var entries int
	if err := db.QueryRow(`SELECT count(*) FROM entries`).Scan(&entries); err != nil {
		panic(err)
	}
	fmt.Println("entries:", entries)
	// Output:
	// write payment-1
	// write payment-1
	// entries: 1
}
