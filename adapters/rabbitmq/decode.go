package rabbitmq

import (
	"bytes"
	"strings"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
)

// The headers that stand for properties.
const (
	contentType     = "content-type"
	contentEncoding = "content-encoding"
	correlationID   = "correlation-id"
	replyTo         = "reply-to"
	amqpType        = "amqp-type"
	appID           = "app-id"
)

const (
	// unreadable holds the rest of a table from a value of an unknown type on.
	unreadable = "amqp-unreadable"

	// spillVersion marks a dead letter whose headers did not fit a frame. In
	// version 1 its body is the packed headers, a line feed, and the real body.
	spillVersion = "1"
)

var packedHeader = wire.Pack(nil).Key

// bookkeeping reports whether the server writes headers of that name.
func bookkeeping(name string) bool {
	switch name {
	case "x-death", "x-delivery-count", "x-acquired-count", "x-stream-offset", "x-routed-by", "timestamp_in_ms":
		return true
	}
	return strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// properties are those of a message's properties that Ferry has a use for.
type properties struct {
	headers   message.Headers
	server    message.Headers // those that the server wrote
	messageID []byte
	timestamp time.Time
}

// parseProperties reads a header frame from its flags on. The fields come in
// the order of their flags, from the highest bit down.
func parseProperties(raw []byte) properties {
	var p properties
	p.headers = make(message.Headers, 0, 7)
	r := fields{rest: raw}
	flags := r.uint(2)
	present := func() bool {
		flags <<= 1
		return flags&(1<<16) != 0
	}
	text := func(header string) []byte {
		if !present() {
			return nil
		}
		value := r.short()
		if header != "" && len(value) > 0 {
			p.headers = append(p.headers, message.Header{Key: header, Value: value})
		}
		return value
	}
	text(contentType)
	text(contentEncoding)
	if present() {
		p.addTable(r.long())
	}
	for range 2 { // delivery mode and priority
		if present() {
			r.take(1)
		}
	}
	text(correlationID)
	text(replyTo)
	text("") // expiration
	p.messageID = text("")
	if present() {
		p.timestamp = timestamp(r.uint(8))
	}
	text(amqpType)
	text("") // user id: as a header, anyone could claim it
	text(appID)
	return p
}

func (p *properties) addTable(table []byte) {
	for r := (fields{rest: table}); r.more(); {
		from := r.rest
		h := message.Header{Key: string(r.short()), Value: r.value()}
		if r.failed {
			h = message.Header{Key: unreadable, Value: from}
		}
		if bookkeeping(h.Key) {
			p.server = append(p.server, h)
		} else {
			p.headers = append(p.headers, h)
		}
	}
}

// decode turns a body that came through a socket into a delivery. Its Type is
// routingKey unless Ferry's header gives another.
func decode(folded []byte, routingKey string) adapters.Delivery {
	raw, body := split(folded)
	return parseProperties(raw).delivery(body, routingKey)
}

func (p properties) delivery(body []byte, routingKey string) adapters.Delivery {
	d := adapters.Delivery{Message: message.Message{Type: routingKey, Body: body, Headers: p.headers, Time: p.timestamp}}
	m := &d.Message
	if version, _ := m.Headers.Get(wire.Spill); string(version) == spillVersion {
		if packed, rest, ok := bytes.Cut(body, []byte("\n")); ok {
			m.Headers, m.Body = append(m.Headers, message.Header{Key: packedHeader, Value: packed}), rest
		}
	}
	if nonce, _ := m.Headers.Get(wire.Nonce); len(nonce) <= maxShortString && wire.IsText(nonce) {
		m.Origin.ID = string(nonce)
	}
	if d.State = wire.Decode(m); m.ID == "" {
		d.ForeignID = string(p.messageID)
	}
	return d
}
