package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/bench/internal/harness"
)

// The variables that `scripts/brokers env` prints.
const (
	kafkaVariable    = "FERRY_TEST_KAFKA"
	rabbitVariable   = "FERRY_TEST_RABBITMQ"
	postgresVariable = "FERRY_TEST_POSTGRES"
)

func kafkaURL() string    { return os.Getenv(kafkaVariable) }
func rabbitURL() string   { return os.Getenv(rabbitVariable) }
func postgresURL() string { return os.Getenv(postgresVariable) }

func kafkaAddrs() []string { return strings.Split(strings.TrimPrefix(kafkaURL(), "kafka://"), ",") }

// need comes first in a setup, so that no client falls back on a default address.
func need(variables ...string) error {
	for _, name := range variables {
		if os.Getenv(name) == "" {
			return fmt.Errorf(`%s is not set: use make bench, or scripts/brokers up && eval "$(scripts/brokers env)"`, name)
		}
	}
	return nil
}

// serverVersions leaves out a server that does not answer: its cases will say why.
func serverVersions(ctx context.Context) map[string]string {
	versions := map[string]string{}
	// Kafka's protocol does not tell, so the script called run does.
	if version := os.Getenv("FERRY_BENCH_KAFKA_VERSION"); version != "" {
		versions["Kafka"] = version
	}
	if need(rabbitVariable) == nil {
		if conn, err := amqp.Dial(rabbitURL()); err == nil {
			versions["RabbitMQ"] = fmt.Sprint(conn.Properties["version"])
			conn.Close()
		}
	}
	if need(postgresVariable) == nil {
		if conn, err := pgx.Connect(ctx, postgresURL()); err == nil {
			versions["PostgreSQL"], _, _ = strings.Cut(conn.PgConn().ParameterStatus("server_version"), " ")
			conn.Close(ctx)
		}
	}
	return versions
}

// freshSchema makes a PostgreSQL schema with the job's name, which [ferryConfig]
// puts Ferry's tables in, and drops it afterwards.
func freshSchema(ctx context.Context, job *harness.Job) error {
	if err := need(postgresVariable); err != nil {
		return err
	}
	exec := func(ctx context.Context, sql string) error {
		conn, err := pgx.Connect(ctx, postgresURL())
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, sql)
		return err
	}
	job.Defer(func(ctx context.Context) error { return exec(ctx, "DROP SCHEMA IF EXISTS "+job.Name+" CASCADE") })
	return exec(ctx, "CREATE SCHEMA "+job.Name)
}
