package ferry_test

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ferry/ferry"
)

// What would stop working if this service moved to SQS?
func ExampleCheck() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "ferry.yaml")
	err = os.WriteFile(path, []byte(`broker: kafka://localhost:9092
idempotency: {store: "postgres://localhost/billing"}
subscriptions:
  billing:
    topics: [orders]
    dead_letters: {retention: 30d}
`), 0o600)
	if err != nil {
		panic(err)
	}

	fmt.Println("on Kafka:", ferry.Check(path, ferry.CheckOptions{}).OK)
	report := ferry.Check(path, ferry.CheckOptions{Broker: "sqs://eu-west-1"})
	fmt.Println("on SQS:", report.OK)
	for _, f := range report.Findings {
		fmt.Printf("line %d: %s: %s\n", f.Line, f.Key, f.Text)
	}
	// Output:
	// on Kafka: true
	// on SQS: false
	// line 6: subscriptions.billing.dead_letters.retention: SQS keeps a message for 14 days at most: set 14d or less
}

func ExampleSize() {
	s, err := ferry.Size(ferry.Workload{Rate: 2000, HandlerTime: 150 * time.Millisecond, Headroom: 0.25})
	if err != nil {
		panic(err)
	}
	fmt.Println(s.Instances, "instances with a concurrency of", s.Concurrency, "on", s.Partitions, "partitions")
	// Output: 6 instances with a concurrency of 63 on 6 partitions
}
