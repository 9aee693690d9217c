package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"unicode/utf8"
)

const (
	maxShownText   = 64 << 10
	maxShownBinary = 8 << 10

	// Past these, indenting could make gigabytes.
	maxLaidOut = 1 << 20
	maxDepth   = 32
)

// A bodyView is a body as a person reads it.
type bodyView struct {
	Kind        string // JSON, text, binary, empty or nil
	Text        string
	Size        int
	Cut, Masked bool
}

func (m masker) viewBody(original []byte) bodyView {
	body := m.body(original)
	v := bodyView{Kind: "text", Size: len(original), Masked: !bytes.Equal(body, original)}
	var indented bytes.Buffer
	switch {
	case body == nil:
		v.Kind = "nil"
	case len(body) == 0:
		v.Kind = "empty"
	case isBinary(original):
		v.Kind, v.Text, v.Cut = "binary", hex.Dump(body[:min(len(body), maxShownBinary)]), len(body) > maxShownBinary
		return v
	case len(body) <= maxLaidOut && json.Valid(body) && depth(body) <= maxDepth && json.Indent(&indented, body, "", "  ") == nil:
		v.Kind, body = "JSON", indented.Bytes()
	}
	v.Text, v.Cut = cut(string(body), maxShownText)
	return v
}

func isBinary(b []byte) bool { return !utf8.Valid(b) || bytes.IndexByte(b, 0) >= 0 }

func depth(valid []byte) (deepest int) {
	level := 0
	for token, rest := nextToken(valid); len(token) > 0; token, rest = nextToken(rest) {
		switch token[0] {
		case '{', '[':
			level++
		case '}', ']':
			level--
		}
		deepest = max(deepest, level)
	}
	return deepest
}

// A value is a key or a header's value.
type value struct {
	Kind string // nil, empty, hex, or none for text
	Text string
}

func viewValue(b []byte) value {
	switch {
	case b == nil:
		return value{Kind: "nil"}
	case len(b) == 0:
		return value{Kind: "empty"}
	case isBinary(b):
		return value{"hex", hex.EncodeToString(b[:min(len(b), maxLine)])}
	}
	return value{Text: string(b)}
}
