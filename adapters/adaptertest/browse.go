package adaptertest

import (
	"context"
	"fmt"
	"time"

	"github.com/ferry/ferry/adapters"
)

func browsingIsHarmless(c *check) {
	b := c.open(c.cfg)
	browser := optional[adapters.Browser](c, b)
	labels := series("letter", 12) // more than SQS gives at once
	c.send(b, c.batch(adapters.ToDeadLetters, labels...))
	for label, d := range c.expectLetters(b, billing, labels...) {
		if d.Receipt != (adapters.Receipt{}) {
			c.errorf("%q has a receipt", label)
		}
	}
	// By default RabbitMQ drops a message at its 21st return. A slow broker gets
	// fewer rounds.
	for round, start := 0, time.Now(); round < 22 && time.Since(start) < 5*time.Second; round++ {
		c.must("DeadLetters", func(ctx context.Context) error {
			for _, err := range browser.DeadLetters(ctx, billing) {
				return err
			}
			return fmt.Errorf("nothing is listed after stopping early %d times", round)
		})
	}
	c.expectLetters(b, billing, labels...)
	c.expectLetters(c.open(c.cfg), billing, labels...)
}

// A replay whose messages fail again adds a letter for each one that it reads.
func listingEnds(c *check) {
	b := c.open(c.cfg)
	browser := optional[adapters.Browser](c, b)
	c.send(b, c.batch(adapters.ToDeadLetters, series("letter", 2)...))
	c.must("DeadLetters", func(ctx context.Context) error {
		added := 0
		for d, err := range browser.DeadLetters(ctx, billing) {
			if err != nil {
				return err
			}
			if c.label(&d.Message) == "" {
				continue
			}
			if added++; added > 20 {
				return fmt.Errorf("it began with 2 letters, and has yielded %d", added)
			}
			batch := c.batch(adapters.ToDeadLetters, fmt.Sprint("added-", added))
			if b.Send(ctx, batch); batch[0].Err != nil {
				return fmt.Errorf("a Send during the listing: %w", batch[0].Err)
			}
		}
		return nil
	})
}

// lastError reads a whole listing, and returns the error that ends it.
func (c *check) lastError(ctx context.Context, browser adapters.Browser, subscription string) (last error) {
	for _, err := range browser.DeadLetters(ctx, subscription) {
		if last != nil {
			c.errorf("DeadLetters went on after yielding %v", last)
			break
		}
		last = err
	}
	return last
}
