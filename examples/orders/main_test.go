package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferry/ferry/internal/testenv"
)

const wantTotals = `
  published           330
  charged             295 (6 after a retry), $44683
  charged twice       0
  duplicates skipped  30
  dead letters        5
`

func TestTotalsAreTheSameOnEveryBroker(t *testing.T) {
	shipped, err := os.ReadFile("ferry.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for name, url := range map[string]func(testing.TB) string{
		"local":    func(t testing.TB) string { return "local://" + filepath.Join(t.TempDir(), "broker.db") },
		"kafka":    testenv.Kafka,
		"rabbitmq": testenv.RabbitMQ,
		"sqs":      testenv.SQS,
		"fanout":   testenv.SQSFanout,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			// The shipped config, with its variables set and names of this test's own.
			text := strings.NewReplacer(
				"${BROKER:-local://.ferry/broker.db}", url(t),
				"${DEDUPE:-sqlite://.ferry/dedupe.db}", "sqlite://"+filepath.Join(dir, "dedupe.db"),
			).Replace(string(shipped)) + fmt.Sprintf("    group: %s\ntopics: {orders: {name: %[1]s-orders}}\n", testenv.Name(t))
			path := filepath.Join(dir, "ferry.yaml")
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			out, err := os.Create(filepath.Join(dir, "out"))
			if err != nil {
				t.Fatal(err)
			}
			defer out.Close()
			err = run(ctx, path, out)
			if printed, _ := os.ReadFile(out.Name()); err != nil || !strings.Contains(string(printed), wantTotals) {
				t.Errorf("%v\n%s", err, printed)
			}
		})
	}
}
