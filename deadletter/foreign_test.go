package deadletter

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
)

// foreignLetter has a header for each NAME=VALUE between bars, and one of its own.
func foreignLetter(headers string) message.Message {
	m := message.Message{Time: time.UnixMilli(9000), Origin: message.Origin{Topic: "dlt", Offset: 1}}
	for h := range strings.SplitSeq("tenant=acme|"+headers, "|") {
		key, value, _ := strings.Cut(h, "=")
		m.Headers = append(m.Headers, message.Header{Key: key, Value: []byte(value)})
	}
	return m
}

const (
	springOrigin = "kafka_dlt-original-topic=orders|kafka_dlt-original-partition=\x00\x00\x01\x02|" +
		"kafka_dlt-original-offset=\x00\x00\x00\x01\x00\x00\x00\x07|kafka_dlt-original-timestamp=\x00\x00\x00\x00\x00\x00\x03\xe8|"
	springWrapper = "kafka_dlt-exception-fqcn=org.springframework.kafka.listener.ListenerExecutionFailedException|" +
		"kafka_dlt-exception-cause-fqcn=a.B|"
	springID = "kafka:orders:258:4294967303:1000"
)

var foreignCases = []struct {
	rule, headers, id, topic, class, text string
	attempts                              int
}{
	{"cause replaces wrapper", springOrigin + springWrapper + "kafka_dlt-exception-message=Listener failed; no; never",
		springID, "orders", "a.B", "no; never", 1},
	{"nested exception", springOrigin + springWrapper + "kafka_dlt-exception-message=Listener failed; nested exception is a.B: no",
		springID, "orders", "a.B", "no", 1},
	{"cause in the stack alone", springOrigin + springWrapper +
		"kafka_dlt-exception-message=Listener failed|kafka_dlt-exception-stacktrace=W: Listener failed\nCaused by: a.B: no\r\n\tat x",
		springID, "orders", "a.B", "no", 1},
	{"another exception is no wrapper", "kafka_dlt-key-exception-fqcn=c.D|kafka_dlt-exception-cause-fqcn=a.B|kafka_dlt-key-exception-message=x; y",
		"", "dlt", "c.D", "x; y", 1},
	{"first origin and last error", springOrigin + springWrapper + "retry_topic-attempts=\x02|kafka_original-topic=orders-retry|" +
		"kafka_original-offset=\x00\x00\x00\x00\x00\x00\x00\x09|kafka_exception-fqcn=c.D|kafka_exception-message=later|retry_topic-attempts=\x00\x00\x00\x03",
		springID, "orders", "c.D", "later", 2},
	{"connect", "__connect.errors.topic=orders|__connect.errors.partition=2|__connect.errors.offset=17|" +
		"__connect.errors.exception.class.name=c.D|__connect.errors.exception.message=no",
		"kafka:orders:2:17:9000", "orders", "c.D", "no", 1},
	{"a CloudEvent keeps its id", springOrigin + "ce_source=/shop|ce_id=7", "/shop 7", "orders", "", "", 1},
	{"a malformed position is no position", "kafka_dlt-original-offset=17|" + springOrigin + "retry_topic-attempts=\x7f\xff\xff\xff", "", "dlt", "", "", 1},
}

func TestForeignHeadersGiveOriginErrorAndID(t *testing.T) {
	for _, c := range foreignCases {
		m := foreignLetter(c.headers)
		s := readForeign(&m)
		if s == nil || m.ID != c.id || s.Origin.Topic != c.topic || s.Last().ErrorType != c.class || s.Last().Error != c.text || s.Attempts != c.attempts {
			t.Errorf("%s: id %q, state %+v", c.rule, m.ID, s)
		}
	}
}

func FuzzForeignHeadersLeaveAValidStateOrTheMessageAsItWas(f *testing.F) {
	for _, c := range foreignCases {
		f.Add(c.headers)
	}
	f.Add("kafka_deliveryAttempt=\x01")
	f.Fuzz(func(t *testing.T, headers string) {
		given := foreignLetter(headers)
		m := given
		s := readForeign(&m)
		if !reflect.DeepEqual(given, foreignLetter(headers)) || s == nil && !reflect.DeepEqual(m, given) {
			t.Fatalf("the message was changed: %+v", m)
		}
		if s == nil {
			return
		}
		data := s.Encode(wire.MaxState)
		if back := wire.ParseState(data); back == nil || len(data) > wire.MaxState || back.Origin != s.Origin || min(s.Origin.Offset, int64(s.Origin.Partition)) < 0 {
			t.Errorf("state: %s", data)
		}
		if _, err := m.Time.UTC().MarshalText(); err != nil {
			t.Error(err)
		}
		if m.Headers[0].Key != "tenant" || slices.ContainsFunc(m.Headers, func(h message.Header) bool { return strings.HasPrefix(h.Key, "kafka_dlt-") }) {
			t.Errorf("headers: %q", m.Headers)
		}
	})
}
