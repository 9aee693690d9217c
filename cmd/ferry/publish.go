package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/open"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
)

const (
	maxLine       = 128 << 20
	maxBatchLines = 500
	maxBatchBytes = 4 << 20
)

func (a *app) publishCommand() *cobra.Command {
	var template message.Message
	var key string
	var headers []string
	cmd := &cobra.Command{
		Use:   "publish TOPIC",
		Short: "Publish each line of standard input as a message",
		Long: "Publish each line of standard input as a message, and wait for the broker to confirm it.\n" +
			"Empty lines are skipped. After a failure it stops, and says which lines were not published.",
		Example: `  echo '{"id":"o-1","cents":250}' | ferry publish orders --type order.placed --key customer-4` + "\n" +
			"  ferry -c billing.yaml publish orders < orders.jsonl",
		Args: oneArg,
		RunE: func(cmd *cobra.Command, args []string) error {
			if template.Topic = args[0]; key != "" {
				template.Key = []byte(key)
			}
			for _, header := range headers {
				name, value, ok := strings.Cut(header, "=")
				if !ok {
					return fmt.Errorf("--header %q: write it as NAME=VALUE", header)
				}
				template.Headers = append(template.Headers, message.Header{Key: name, Value: []byte(value)})
			}
			return a.withBroker(func(cfg config.Config, broker open.FullBroker) error {
				p, err := producer.New(cfg, broker, producer.Options{})
				if err != nil {
					return err
				}
				if err := broker.Provision(cmd.Context()); err != nil {
					return err
				}
				n, err := publishLines(cmd.Context(), p, template, cmd.InOrStdin())
				fmt.Fprintf(cmd.OutOrStdout(), "published %s to %s\n", count(n, "message"), template.Topic)
				return err
			})
		},
	}
	cmd.Flags().StringVar(&key, "key", "", "the `KEY` of every message")
	cmd.Flags().StringVar(&template.Type, "type", "", "the `TYPE` of every message")
	cmd.Flags().StringArrayVar(&headers, "header", nil, "a header for every message, as `NAME=VALUE`; may be repeated")
	return cmd
}

type line struct {
	number int
	text   []byte
}

// publishLines returns how many messages the broker confirmed.
func publishLines(ctx context.Context, p *producer.Producer, template message.Message, in io.Reader) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lines, readErr := make(chan line, maxBatchLines), make(chan error, 1)
	go func() {
		defer close(lines)
		readErr <- readLines(ctx, in, lines)
	}()

	published, last := 0, 0
	for {
		batch := gather(ctx, lines)
		switch {
		case ctx.Err() != nil:
			return published, fmt.Errorf("interrupted: nothing after line %d was sent", last)
		case len(batch) == 0:
			return published, <-readErr
		}
		msgs := make([]*message.Message, len(batch))
		for i, l := range batch {
			msgs[i] = new(template)
			msgs[i].Body = l.text
		}
		published, last = published+len(batch), batch[len(batch)-1].number
		var failed *producer.Error
		if errors.As(p.Publish(ctx, msgs...), &failed) {
			return published - len(failed.Unwrap()), describe(batch, failed)
		}
	}
}

func readLines(ctx context.Context, in io.Reader, lines chan<- line) error {
	scanner := bufio.NewScanner(in)
	scanner.Buffer(nil, maxLine)
	number := 0
	for scanner.Scan() {
		text := scanner.Bytes()
		if number++; number == 1 {
			if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
				return errors.New("standard input is UTF-16, which cannot be split into lines as bytes: convert it to UTF-8")
			}
			text = bytes.TrimPrefix(text, []byte("\ufeff"))
		}
		if len(text) == 0 {
			continue
		}
		select {
		case lines <- line{number, bytes.Clone(text)}:
		case <-ctx.Done():
			return nil
		}
	}
	if err := scanner.Err(); err != nil {
		return fmt.Errorf("line %d: %w; neither it nor any after it was sent", number+1, err)
	}
	return nil
}

// gather waits for one line and adds those at hand, so that a pipe is sent in
// batches and a typed line at once.
func gather(ctx context.Context, lines <-chan line) (batch []line) {
	for size := 0; len(batch) == 0 || len(lines) > 0 && len(batch) < maxBatchLines && size < maxBatchBytes; {
		select {
		case l, ok := <-lines:
			if !ok {
				return batch
			}
			batch, size = append(batch, l), size+len(l.text)
		case <-ctx.Done():
			return nil
		}
	}
	return batch
}

// describe names every line that failed, with neighbours that failed alike as a range.
func describe(batch []line, failed *producer.Error) error {
	var b strings.Builder
	for i := 0; i < len(batch); i++ {
		err := failed.Results[i]
		if err == nil {
			continue
		}
		first := i
		for i+1 < len(batch) && failed.Results[i+1] != nil && failed.Results[i+1].Error() == err.Error() {
			i++
		}
		if i == first {
			fmt.Fprintf(&b, "line %d: %v\n", batch[i].number, err)
		} else {
			fmt.Fprintf(&b, "lines %d to %d: %v\n", batch[first].number, batch[i].number, err)
		}
	}
	return fmt.Errorf("%sstopped after line %d; up to there, only the lines named above failed", b.String(), batch[len(batch)-1].number)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
