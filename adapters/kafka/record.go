package kafka

import (
	"encoding/binary"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
)

// batchOverhead is what a batch adds to its records, and counts against a
// topic's limit.
const batchOverhead = 61

// appendHeaders appends those that a message's record carries.
func appendHeaders(dst message.Headers, out *adapters.Outgoing) message.Headers {
	var odd message.Headers
	for _, h := range out.Message.Headers {
		switch {
		case h.Key == wire.Resolved: // no message may pass for a marker
		case out.Bare || utf8.ValidString(h.Key):
			dst = append(dst, h)
		default: // Kafka's clients, and a broker that recompresses, take a name to be UTF-8
			odd = append(odd, h)
		}
	}
	if out.Bare {
		return dst
	}
	if odd != nil {
		dst = append(dst, wire.Pack(odd))
	}
	return wire.Stamp(dst, &out.Message, out.State)
}

// recordSize is the most that a record takes in a batch, uncompressed.
func recordSize(key, body []byte, headers message.Headers) int {
	const lengthAttributesAndDeltas = 5 + 1 + 1 + 5
	size := lengthAttributesAndDeltas + fieldSize(len(key)) + fieldSize(len(body)) + varintSize(len(headers))
	for _, h := range headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return size
}

func fieldSize(n int) int { return varintSize(n) + n }

func varintSize(n int) int {
	var scratch [binary.MaxVarintLen64]byte
	return binary.PutVarint(scratch[:], int64(n))
}

// newRecord copies the bytes, since a request can outlive the call that made it.
func newRecord(key, body []byte, headers message.Headers, size int) sarama.Record {
	bytes := make(slab, 0, size)
	r := sarama.Record{Key: bytes.copy(key), Value: bytes.copy(body), Headers: make([]*sarama.RecordHeader, len(headers))}
	backing := make([]sarama.RecordHeader, len(headers))
	for i, h := range headers {
		backing[i] = sarama.RecordHeader{Key: bytes.copyString(h.Key), Value: bytes.copy(h.Value)}
		r.Headers[i] = &backing[i]
	}
	return r
}

// A slab holds the copies of one message's bytes in a single allocation.
type slab []byte

// copy keeps nil and empty apart.
func (s *slab) copy(b []byte) []byte {
	if b == nil {
		return nil
	}
	start := len(*s)
	*s = append(*s, b...)
	return slices.Clip((*s)[start:])
}

func (s *slab) copyString(text string) []byte {
	start := len(*s)
	*s = append(*s, text...)
	return slices.Clip((*s)[start:])
}

// A fetched record still points into its response.
type fetched struct {
	*sarama.Record
	offset int64
	at     time.Time
	epoch  int32 // of the leader that wrote it
}

// delivery copies the record, so that a message which is kept for long does not
// keep its whole response.
func (f fetched) delivery(from partition, logical string) adapters.Delivery {
	size := len(f.Key) + len(f.Value)
	for _, h := range f.Headers {
		size += len(h.Value)
	}
	bytes := make(slab, 0, size)
	d := adapters.Delivery{Message: message.Message{
		Topic:   logical,
		Key:     bytes.copy(f.Key),
		Body:    bytes.copy(f.Value),
		Headers: make(message.Headers, len(f.Headers)),
		Time:    f.at,
		Origin:  message.Origin{Topic: from.topic, Partition: from.index, Offset: f.offset},
	}}
	for i, h := range f.Headers {
		d.Message.Headers[i] = message.Header{Key: headerName(h.Key), Value: bytes.copy(h.Value)}
	}
	d.State = wire.Decode(&d.Message)
	if d.Message.ID == "" {
		d.ForeignID = foreignID(from, f.offset, f.at)
	}
	return d
}

// stampNames spares an allocation for each of Ferry's own headers.
var stampNames = func() map[string]string {
	names := map[string]string{}
	for _, h := range wire.Stamp(nil, &message.Message{ID: "-", Type: "-", Time: time.Unix(1, 0)}, []byte("-")) {
		names[h.Key] = h.Key
	}
	return names
}()

func headerName(name []byte) string {
	if known, ok := stampNames[string(name)]; ok {
		return known
	}
	return string(name)
}

// foreignID ends up in the dedupe table, so its form must not change. The
// timestamp tells apart the records of a topic that was made anew.
func foreignID(p partition, offset int64, at time.Time) string {
	id := append(make([]byte, 0, 128), "kafka:"...)
	id = append(id, p.topic...)
	id = strconv.AppendInt(append(id, ':'), int64(p.index), 10)
	id = strconv.AppendInt(append(id, ':'), offset, 10)
	id = strconv.AppendInt(append(id, ':'), max(at.UnixMilli(), -1), 10)
	return string(id)
}
