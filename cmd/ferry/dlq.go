package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/deadletter"
	"github.com/ferry/ferry/internal/open"
	"github.com/ferry/ferry/internal/wire"
)

func (a *app) dlqCommand() *cobra.Command {
	var asJSON bool
	list := &cobra.Command{
		Use:     "list SUBSCRIPTION",
		Short:   "Show a subscription's dead letters, without consuming them",
		Example: "  ferry dlq list billing\n  ferry dlq list billing --json | jq -r .error | sort | uniq -c",
		Args:    oneArg,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withBroker(func(cfg config.Config, broker open.FullBroker) error {
				letters := deadletter.List(cmd.Context(), cfg, broker, args[0])
				out := bufio.NewWriter(cmd.OutOrStdout())
				write := writeLetters
				if asJSON {
					write = writeLettersJSON
				}
				return errors.Join(write(out, letters), out.Flush())
			})
		},
	}
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON Lines, a letter a line, with bodies and headers")

	// Runnable, because cobra lets a mistyped subcommand pass otherwise.
	dlq := &cobra.Command{
		Use: "dlq", Short: "Work with dead letters", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	dlq.AddCommand(list)
	return dlq
}

func writeLetters(w io.Writer, letters iter.Seq2[deadletter.Letter, error]) error {
	n := 0
	for l, err := range letters {
		if err != nil {
			return err
		}
		n++
		fmt.Fprintf(w, "%s  %s after %s\n", printable(l.ID), printable(string(l.Reason)), count(l.Attempts, "attempt"))
		fmt.Fprintf(w, "  message %s", printable(l.Message.ID))
		for _, field := range [][2]string{{"topic", l.Message.Topic}, {"type", l.Message.Type}, {"key", string(l.Message.Key)}} {
			if field[1] != "" {
				fmt.Fprintf(w, ", %s %s", field[0], printable(field[1]))
			}
		}
		fmt.Fprintln(w)
		for _, f := range l.History {
			fmt.Fprintf(w, "  %2d  %s  %s\n", f.Attempt, f.Time.UTC().Format(time.RFC3339), printable(f.Error))
		}
		fmt.Fprintln(w)
	}
	_, err := fmt.Fprintln(w, count(n, "dead letter"))
	return err
}

// printable keeps a message's text to one short line that cannot steer a terminal.
func printable(s string) string {
	var b strings.Builder
	for _, r := range wire.Cut(s, 200) {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
