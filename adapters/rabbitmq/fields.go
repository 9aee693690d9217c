package rabbitmq

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// maxDepth bounds the stack that a nested value takes. Deeper ones stay raw.
const maxDepth = 64

// fields reads AMQP's encodings. What it returns is part of its input. Once it
// has failed, it yields nothing.
type fields struct {
	rest   []byte
	failed bool
}

func (r *fields) take(n uint64) []byte {
	if r.failed = r.failed || n > uint64(len(r.rest)); r.failed {
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *fields) uint(size uint64) uint64 {
	var n uint64
	for _, b := range r.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *fields) short() []byte { return r.take(r.uint(1)) }
func (r *fields) long() []byte  { return r.take(r.uint(4)) }
func (r *fields) more() bool    { return !r.failed && len(r.rest) > 0 }

// value returns a header's value as bytes: a string or a byte array as it is,
// void as nil, a table or an array as JSON, and the rest as plain text.
func (r *fields) value() []byte {
	switch kind := byte(r.uint(1)); kind {
	case 'S', 'x':
		return r.long()
	case 'V':
		return nil
	case 'A', 'F':
		return r.appendJSON(nil, kind, 0)
	default:
		return r.appendScalar(nil, kind)
	}
}

func (r *fields) appendScalar(dst []byte, kind byte) []byte {
	switch kind {
	case 't':
		return strconv.AppendBool(dst, r.uint(1) != 0)
	case 'b':
		return strconv.AppendInt(dst, int64(int8(r.uint(1))), 10)
	case 's':
		return strconv.AppendInt(dst, int64(int16(r.uint(2))), 10)
	case 'I':
		return strconv.AppendInt(dst, int64(int32(r.uint(4))), 10)
	case 'l', 'L':
		return strconv.AppendInt(dst, int64(r.uint(8)), 10)
	case 'B':
		return strconv.AppendUint(dst, r.uint(1), 10)
	case 'u':
		return strconv.AppendUint(dst, r.uint(2), 10)
	case 'i':
		return strconv.AppendUint(dst, r.uint(4), 10)
	case 'f':
		return strconv.AppendFloat(dst, float64(math.Float32frombits(uint32(r.uint(4)))), 'g', -1, 32)
	case 'd':
		return strconv.AppendFloat(dst, math.Float64frombits(r.uint(8)), 'g', -1, 64)
	case 'D':
		return appendDecimal(dst, int(r.uint(1)), int64(int32(r.uint(4))))
	case 'T':
		stamp := r.uint(8)
		if at := timestamp(stamp); !at.IsZero() {
			return at.AppendFormat(dst, time.RFC3339Nano)
		}
		return strconv.AppendUint(dst, stamp, 10)
	}
	r.failed = true
	return dst
}

func appendDecimal(dst []byte, scale int, value int64) []byte {
	if value < 0 {
		dst, value = append(dst, '-'), -value
	}
	digits := strconv.FormatInt(value, 10)
	if scale == 0 {
		return append(dst, digits...)
	}
	digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
	point := len(digits) - scale
	return append(dst, digits[:point]+"."+digits[point:]...)
}

// timestamp reads seconds, or the milliseconds that many clients send instead.
// It returns the zero time for what RFC 3339 could not write either way.
func timestamp(n uint64) time.Time {
	const year10000 = 253402300800
	switch {
	case n < year10000:
		return time.Unix(int64(n), 0).UTC()
	case n < year10000*1000:
		return time.UnixMilli(int64(n)).UTC()
	}
	return time.Time{}
}

func (r *fields) appendJSON(dst []byte, kind byte, depth int) []byte {
	switch kind {
	case 'S', 'x':
		return appendQuoted(dst, r.long())
	case 'V':
		return append(dst, "null"...)
	case 'A', 'F':
		return r.appendNested(dst, kind == 'F', depth)
	}
	text := r.appendScalar(nil, kind)
	if !json.Valid(text) { // a time, an infinity or NaN
		return appendQuoted(dst, text)
	}
	return append(dst, text...)
}

func (r *fields) appendNested(dst []byte, table bool, depth int) []byte {
	inner := fields{rest: r.long()}
	if depth == maxDepth {
		return appendQuoted(dst, rawText(inner.rest))
	}
	brackets := "[]"
	if table {
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	for first := true; inner.more(); first = false {
		if !first {
			dst = append(dst, ',')
		}
		if table {
			dst = append(appendQuoted(dst, inner.short()), ':')
		}
		dst = inner.appendJSON(dst, byte(inner.uint(1)), depth+1)
	}
	r.failed = r.failed || inner.failed
	return append(dst, brackets[1])
}

func appendQuoted(dst, text []byte) []byte {
	if !utf8.Valid(text) {
		text = rawText(text)
	}
	quoted, _ := json.Marshal(string(text)) // a string always encodes
	return append(dst, quoted...)
}

func rawText(b []byte) []byte { return base64.StdEncoding.AppendEncode([]byte("base64:"), b) }
