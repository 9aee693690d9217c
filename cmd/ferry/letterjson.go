package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ferry/ferry/deadletter"
	"github.com/ferry/ferry/message"
)

// letterJSON is a line of dlq list --json. Scripts depend on these names. Bytes
// that are not UTF-8 go in a _base64 field, and leave the plain one null.
type letterJSON struct {
	ID             string            `json:"id"`
	MessageID      string            `json:"message_id"`
	Reason         deadletter.Reason `json:"reason"`
	Attempts       int               `json:"attempts"`
	Error          string            `json:"error"`
	ErrorType      string            `json:"error_type"`
	Stack          string            `json:"stack,omitempty"`
	History        []failureJSON     `json:"history"`
	FirstFailure   time.Time         `json:"first_failure,omitzero"`
	LastFailure    time.Time         `json:"last_failure,omitzero"`
	Group          string            `json:"group"`
	Host           string            `json:"host,omitempty"`
	TraceID        string            `json:"trace_id,omitempty"`
	Replays        int               `json:"replays"`
	IdempotencyKey string            `json:"idempotency_key,omitempty"`
	Origin         message.Origin    `json:"origin"`
	Topic          string            `json:"topic"`
	Type           string            `json:"type"`
	Time           time.Time         `json:"time,omitzero"`
	Key            *string           `json:"key"`
	KeyBase64      []byte            `json:"key_base64,omitempty"`
	Headers        []headerJSON      `json:"headers"`
	Body           *string           `json:"body"`
	BodyBase64     []byte            `json:"body_base64,omitempty"`
}

type failureJSON struct {
	Attempt int       `json:"attempt"`
	Time    time.Time `json:"time"`
	Error   string    `json:"error"`
	Type    string    `json:"error_type"`
}

type headerJSON struct {
	Key         *string `json:"key"`
	KeyBase64   []byte  `json:"key_base64,omitempty"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

func textOrBinary(b []byte) (*string, []byte) {
	if b == nil || !utf8.Valid(b) {
		return nil, b
	}
	return new(string(b)), nil
}

func toJSON(l deadletter.Letter) letterJSON {
	m := l.Message
	out := letterJSON{
		ID: l.ID, MessageID: m.ID, Reason: l.Reason, Attempts: l.Attempts,
		Error: l.Error, ErrorType: l.ErrorType, Stack: l.Stack,
		FirstFailure: l.FirstFailure, LastFailure: l.LastFailure,
		Group: l.Group, Host: l.Host, TraceID: l.TraceID, Replays: l.Replays, IdempotencyKey: l.IdempotencyKey,
		Origin: m.Origin, Topic: m.Topic, Type: m.Type,
		History: make([]failureJSON, len(l.History)), Headers: make([]headerJSON, len(m.Headers)),
	}
	if _, err := m.Time.MarshalText(); err == nil { // a foreign clock can be past what JSON holds
		out.Time = m.Time
	}
	out.Key, out.KeyBase64 = textOrBinary(m.Key)
	out.Body, out.BodyBase64 = textOrBinary(m.Body)
	for i, f := range l.History {
		out.History[i] = failureJSON(f)
	}
	for i, h := range m.Headers {
		out.Headers[i].Key, out.Headers[i].KeyBase64 = textOrBinary([]byte(h.Key))
		out.Headers[i].Value, out.Headers[i].ValueBase64 = textOrBinary(h.Value)
	}
	return out
}

func writeLettersJSON(w io.Writer, letters iter.Seq2[deadletter.Letter, error]) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	for l, err := range letters {
		if err != nil {
			return err
		}
		line.Reset()
		if err := encoder.Encode(toJSON(l)); err != nil {
			return fmt.Errorf("letter %s: %w", printable(l.ID), err)
		}
		if _, err := w.Write(escapeControls(line.Bytes())); err != nil {
			return err
		}
	}
	return nil
}

// escapeControls escapes DEL and the C1 controls, which JSON lets through and a
// terminal obeys.
func escapeControls(line []byte) []byte {
	out := make([]byte, 0, len(line))
	for _, r := range string(line) {
		if r != '\n' && unicode.IsControl(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}
