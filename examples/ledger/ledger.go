package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/producer/outbox"
	"github.com/ferry/ferry/retry"
)

// Nothing here knows a payment's id, so nothing but Ferry stops one from counting twice.
const createTable = `CREATE TABLE IF NOT EXISTS balances (account text PRIMARY KEY, cents bigint NOT NULL)`

// A payment is the body of a payment.received message.
type payment struct {
	Number  int    `json:"number"`
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
	Flaky   bool   `json:"flaky,omitempty"` // its first attempt fails, for show
}

// A change is the body of a balance.changed message.
type change struct {
	Payment payment `json:"payment"`
	Balance int64   `json:"balance"`
}

type ledger struct {
	outbox *outbox.Outbox
	out    *log.Logger
}

// apply is all that a service team writes. The new balance, the event and the
// record that m is done commit together, or not at all.
func (l ledger) apply(ctx context.Context, tx *sql.Tx, m *ferry.Message) error {
	var p payment
	if err := json.Unmarshal(m.Body, &p); err != nil {
		return retry.Permanent(err)
	}

	c := change{Payment: p}
	err := tx.QueryRowContext(ctx, `
		INSERT INTO balances VALUES ($1, $2)
		ON CONFLICT (account) DO UPDATE SET cents = balances.cents + excluded.cents
		RETURNING cents`, p.Account, p.Cents).Scan(&c.Balance)
	if err != nil {
		return err
	}

	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	event := &ferry.Message{Topic: "balances", Type: "balance.changed", Key: []byte(p.Account), Body: body}
	if err := l.outbox.Add(ctx, tx, event); err != nil {
		return err
	}

	if p.Flaky && m.Attempt == 1 {
		l.out.Printf("  payment %2d  failed after its writes, which are rolled back", p.Number)
		return errors.New("the fraud check timed out")
	}
	return nil
}
