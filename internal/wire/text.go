package wire

import (
	"bytes"
	"encoding/base64"
	"unicode/utf8"
)

const escapePrefix = "base64:"

// IsText reports whether b is UTF-8 that every broker carries unchanged: not
// empty, and free of control characters and of U+FFFE and U+FFFF.
func IsText(b []byte) bool {
	for i := 0; i < len(b); {
		r, size := utf8.DecodeRune(b[i:])
		if !textRune(r) || r == utf8.RuneError && size == 1 {
			return false
		}
		i += size
	}
	return len(b) > 0
}

func textRune(r rune) bool { return r >= ' ' && r != 0x7f && r != 0xfffe && r != 0xffff }

// escape returns text as it is, and anything else in base64 behind a prefix.
func escape(b []byte) []byte {
	if IsText(b) && !bytes.HasPrefix(b, []byte(escapePrefix)) {
		return b
	}
	return base64.StdEncoding.AppendEncode([]byte(escapePrefix), b)
}

func unescape(b []byte) []byte {
	if encoded, ok := bytes.CutPrefix(b, []byte(escapePrefix)); ok {
		if decoded, err := base64.StdEncoding.AppendDecode([]byte{}, encoded); err == nil {
			return decoded
		}
	}
	return b
}
