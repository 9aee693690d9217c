package console

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ferry/ferry/deadletter"
	"github.com/ferry/ferry/internal/redact"
	"github.com/ferry/ferry/message"
)

const masked = "[redacted]"

// A masker is the credentials that the console was given. It takes them, and
// whatever has the shape of another, out of what is shown or logged.
type masker []string

func (m masker) text(s string) string { return redact.Text(s, m) }

func (m masker) error(err error) string {
	if err == nil {
		return ""
	}
	return brief(m.text(err.Error()), maxLine)
}

// bytes keeps nil apart from empty.
func (m masker) bytes(b []byte) []byte {
	if len(b) == 0 {
		return b
	}
	return []byte(m.text(string(b)))
}

// letter masks all of l but its body.
func (m masker) letter(l *deadletter.Letter) {
	msg := &l.Message
	for _, field := range []*string{
		&l.ID, &l.Group, (*string)(&l.Reason), &l.Error, &l.ErrorType, &l.Stack, &l.IdempotencyKey, &l.Host, &l.TraceID,
		&l.Writer, &l.BrokerTopic, &msg.ID, &msg.Topic, &msg.Type, &msg.Origin.Topic, &msg.Origin.ID,
	} {
		*field = m.text(*field)
	}
	msg.Key = m.bytes(msg.Key)
	for i, f := range l.History {
		l.History[i].Error, l.History[i].ErrorType = m.text(f.Error), m.text(f.ErrorType)
	}
	for i, h := range msg.Headers {
		if len(h.Value) > 0 && redact.IsSecretName(h.Key) {
			h.Value = []byte(masked)
		}
		msg.Headers[i] = message.Header{Key: m.text(h.Key), Value: m.bytes(h.Value)}
	}
}

// body leaves JSON as JSON, with every other byte as it was.
func (m masker) body(body []byte) []byte {
	if !json.Valid(body) {
		return m.bytes(body)
	}
	out := make([]byte, 0, len(body))
	depth, secretAt := 0, 0 // the latter is that of the object whose secret field this is in, if any
	for token, rest := nextToken(body); len(token) > 0; token, rest = nextToken(rest) {
		if depth == secretAt && (token[0] == ',' || token[0] == '}') {
			secretAt = 0
		}
		switch token[0] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		if !bytes.ContainsAny(token[:1], `"-0123456789`) {
			out = append(out, token...)
			continue
		}
		text := string(token)
		if token[0] == '"' {
			_ = json.Unmarshal(token, &text) // it is valid
		}
		shown := m.text(text)
		if bytes.HasPrefix(bytes.TrimLeft(rest, " \t\r\n"), []byte(":")) {
			if secretAt == 0 && redact.IsSecretName(text) {
				secretAt = depth
			}
		} else if secretAt > 0 && text != "" {
			shown = masked
		}
		if shown != text {
			token, _ = json.Marshal(shown) // a string always is
		}
		out = append(out, token...)
	}
	return out
}

// nextToken splits a string, a number or any other byte off valid JSON.
func nextToken(data []byte) (token, rest []byte) {
	n := min(len(data), 1)
	switch {
	case n == 0:
	case data[0] == '"':
		for ; data[n] != '"'; n++ {
			if data[n] == '\\' {
				n++
			}
		}
		n++
	case strings.IndexByte("-0123456789", data[0]) >= 0:
		for n < len(data) && strings.IndexByte("+-.eE0123456789", data[n]) >= 0 {
			n++
		}
	}
	return slices.Clip(data[:n]), data[n:]
}
