package outbox

import (
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/ferry/ferry/message"
)

// formatVersion is the first byte of a stored message. In version 1 there follow
// Time, as a varint of Unix seconds and one of nanoseconds, and then the fields
// ID, Topic, Type, Key, Body and each header's name and value. A field is a
// varint of its length, or of -1 for nil, and its bytes.
const formatVersion = 1

var errDamaged = errors.New("the row is damaged: its message cannot be decoded")

func encode(m *message.Message) []byte {
	b := append(make([]byte, 0, len(m.Body)+256), formatVersion)
	b = binary.AppendVarint(b, m.Time.Unix())
	b = binary.AppendVarint(b, int64(m.Time.Nanosecond()))
	b = appendText(appendText(appendText(b, m.ID), m.Topic), m.Type)
	b = appendBytes(appendBytes(b, m.Key), m.Body)
	for _, h := range m.Headers {
		b = appendBytes(appendText(b, h.Key), h.Value)
	}
	return b
}

func appendText(b []byte, s string) []byte {
	return append(binary.AppendVarint(b, int64(len(s))), s...)
}

func appendBytes(b, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(b, -1)
	}
	return append(binary.AppendVarint(b, int64(len(field))), field...)
}

// decode returns a message that shares memory with b.
func decode(b []byte) (message.Message, error) {
	switch {
	case len(b) == 0 || b[0] == 0:
		return message.Message{}, errDamaged
	case b[0] > formatVersion:
		return message.Message{}, fmt.Errorf("the row has format %d, and this Ferry knows formats up to %d: upgrade the relay", b[0], formatVersion)
	}
	d := decoder{rest: b[1:]}
	m := message.Message{
		Time: time.Unix(d.number(), d.number()).UTC(),
		ID:   string(d.field()), Topic: string(d.field()), Type: string(d.field()), Key: d.field(), Body: d.field(),
	}
	for len(d.rest) > 0 {
		m.Headers = append(m.Headers, message.Header{Key: string(d.field()), Value: d.field()})
	}
	if d.failed {
		return message.Message{}, errDamaged
	}
	return m, nil
}

type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		*d = decoder{failed: true}
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) field() (field []byte) {
	switch n := d.number(); {
	case n < -1 || n > int64(len(d.rest)):
		*d = decoder{failed: true}
	case n >= 0:
		field, d.rest = d.rest[:n:n], d.rest[n:]
	}
	return field
}

// hash gives names of any length and any bytes a small index entry. It is part
// of the stored format. Two names with one hash would only share a queue.
func hash(topic string, key []byte) int64 {
	sum := sha256.Sum256(append(appendText(nil, topic), key...))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// laneOf names the rows among which m keeps its order.
func laneOf(m *message.Message) sql.NullInt64 {
	if len(m.Key) == 0 {
		return sql.NullInt64{}
	}
	return sql.NullInt64{Int64: hash(m.Topic, m.Key), Valid: true}
}
