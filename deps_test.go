package ferry_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ferry/ferry/"

func TestImportsPointDown(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	deps := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		deps[strings.TrimPrefix(fields[0], module)] = fields[1:]
	}

	const kafka, amqp, aws, sqlite, pgx = "github.com/IBM/", "github.com/rabbitmq/", "github.com/aws/", "modernc.org/", "github.com/jackc/"
	drivers := []string{kafka, amqp, aws, sqlite, pgx, module + "adapters/"}
	engine := []string{module + "consumer", module + "idempotency", module + "retry", module + "deadletter", module + "producer"}
	for pkg, banned := range map[string][]string{
		strings.TrimSuffix(module, "/"): {"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/otel/exporters", "github.com/prometheus/"},

		"message":              {"github.com/", "golang.org/"},
		"config":               drivers,
		"consumer":             drivers,
		"producer":             drivers,
		"producer/outbox":      {kafka, amqp, aws, module + "adapters/", module + "consumer", module + "idempotency"},
		"deadletter":           drivers,
		"idempotency":          drivers,
		"idempotency/postgres": {kafka, amqp, aws, sqlite, module + "adapters"},
		"idempotency/sqlite":   {kafka, amqp, aws, pgx, module + "adapters"},
		"adapters/kafka":       slices.Concat(engine, []string{amqp, aws, sqlite, pgx}),
		"adapters/rabbitmq":    slices.Concat(engine, []string{kafka, aws, sqlite, pgx}),
		"adapters/sqs":         slices.Concat(engine, []string{kafka, amqp, sqlite, pgx}),
		"adapters/local":       slices.Concat(engine, []string{kafka, amqp, aws, pgx}),
		"adapters/memory":      slices.Concat(engine, drivers),
	} {
		if len(deps[pkg]) == 0 {
			t.Errorf("package %s is gone", pkg)
		}
		for _, dep := range deps[pkg] {
			if slices.ContainsFunc(banned, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}
