package ferrytest_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/ferrytest"
)

const service, payments = "testdata/ferry.yaml", "testdata/payments.yaml"

var errDeclined = errors.New("card declined")

// run is a parallel test of the service.
func run(t *testing.T, test func(*testing.T, *ferrytest.Kit), opts ...ferrytest.Option) {
	t.Helper()
	t.Parallel()
	ferrytest.Run(t, service, test, opts...)
}

func handle(t *testing.T, kit *ferrytest.Kit, subscription string, h ferry.HandlerFunc) {
	t.Helper()
	must(t, kit.Client().Handle(subscription, h))
}

func succeed(context.Context, *ferry.Message) error { return nil }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func times(d *ferrytest.Delivery) (at []time.Duration) {
	for _, a := range d.Attempts {
		at = append(at, a.At)
	}
	return at
}

func outcomes(deliveries []*ferrytest.Delivery) (all []ferrytest.Outcome) {
	for _, d := range deliveries {
		all = append(all, d.Outcome)
	}
	return all
}

func bodies(texts ...string) (msgs []*ferry.Message) {
	for _, text := range texts {
		msgs = append(msgs, &ferry.Message{Body: []byte(text)})
	}
	return msgs
}

// write returns the path of a config beside its policy.
func write(t *testing.T, config, policy string) string {
	t.Helper()
	dir := t.TempDir()
	if policy != "" {
		must(t, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte("version: 1\n"+policy), 0o600))
		config += "\npolicy: policy.yaml"
	}
	must(t, os.WriteFile(filepath.Join(dir, "ferry.yaml"), []byte(config), 0o600))
	return filepath.Join(dir, "ferry.yaml")
}

const billing = "\nidempotency: {store: 'memory://'}\nsubscriptions: {billing: {topics: [orders]}}"
