package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ferry/ferry/config"
)

// Every mistake is reported at once, with its line and the way out.
func ExampleLoad() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "ferry.yaml")
	err = os.WriteFile(path, []byte(`broker: memory://
idempotency: {store: "memory://"}
subscriptions:
  billing:
    topics: [orders]
    timeout: 30
    attempts: 5
`), 0o600)
	if err != nil {
		panic(err)
	}

	if _, err := config.Load(path); err != nil {
		fmt.Println(strings.ReplaceAll(err.Error(), path, "ferry.yaml"))
	}
	// Output:
	// ferry.yaml:6: subscriptions.billing.timeout: 30 needs a unit: write 30s for seconds, or use ms, m, h or d
	// ferry.yaml:7: subscriptions.billing.attempts: unknown key: it belongs in subscriptions.NAME.retry
}

// A config can be built in code. What it leaves out has its default.
func ExampleConfig_Resolve() {
	cfg, err := config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "memory://"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}, Concurrency: 8}},
	}.Resolve()
	if err != nil {
		panic(err)
	}
	billing := cfg.Subscriptions["billing"]
	fmt.Println("concurrency:", billing.Concurrency)
	fmt.Println("ordering:", billing.Ordering)
	fmt.Println("retry:", billing.Retry.Attempts, billing.Retry.Delays)
	// Output:
	// concurrency: 8
	// ordering: key
	// retry: 6 [1s 10s 1m0s 10m0s]
}
