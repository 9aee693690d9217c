package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer/outbox"
)

// printer stands in for a ferry.Client or a producer.Producer.
type printer struct{ then func() }

func (p printer) Publish(_ context.Context, msgs ...*message.Message) error {
	for _, m := range msgs {
		fmt.Println("publish", m.ID, "to", m.Topic)
	}
	p.then()
	return nil
}

// A message is published only if its transaction commits. A ferry.Client opens the
// outbox that its config names, and relays it while it runs.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "shop.db")

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	box, err := outbox.Open(ctx, config.Config{Broker: "memory://", Outbox: config.Outbox{Store: "sqlite://" + file}}, outbox.Options{})
	if err != nil {
		panic(err)
	}
	defer box.Close()
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(10000)&_txlock=immediate")
	if err != nil {
		panic(err)
	}
	defer db.Close()

	place := func(id string, inStock bool) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := box.Add(ctx, tx, &message.Message{ID: id, Topic: "orders"}); err != nil {
			return err
		}
		if !inStock {
			return errors.New("out of stock")
		}
		return tx.Commit()
	}
	fmt.Println("order-1:", place("order-1", false))
	fmt.Println("order-2:", place("order-2", true))

	if err := box.Relay(ctx, printer{then: stop}); err != nil {
		panic(err)
	}
	// Output:
	// order-1: out of stock
	// order-2: <nil>
	// publish order-2 to orders
}
