package redact

import (
	"regexp"
	"strings"
)

var (
	secretName = regexp.MustCompile(`(?i)passw(or)?d|secret|authorization$|cookie|credential|(api|access|private)[-_]?key|(token|signature)$`)

	// A name in JSON has backslashes if it stands inside a string. What follows must
	// begin a value, or `column "password": no such column` would lose its point.
	field = regexp.MustCompile(`"([\w .-]+)(\\*)"\s*:\s*([-\d{["\\])`)
)

// IsSecretName reports whether a header or a field of that name holds a credential.
func IsSecretName(name string) bool { return secretName.MatchString(name) }

// maskFields masks whole values in JSON that may be cut off, or amid other text.
func maskFields(s string) string {
	if !strings.Contains(s, `"`) {
		return s
	}
	var out strings.Builder
	for {
		at := field.FindStringSubmatchIndex(s)
		if at == nil {
			return out.String() + s
		}
		name, escapes, value := s[at[2]:at[3]], at[5]-at[4], at[6]
		out.WriteString(s[:value])
		if s = s[value:]; IsSecretName(name) {
			out.WriteString(mask)
			s = s[valueLength(s, escapes):]
		}
	}
}

// valueLength measures the JSON value that s begins with, whose quotes have so many
// backslashes. One that is cut off takes all of s.
func valueLength(s string, escapes int) int {
	if rest := strings.TrimLeft(s, "+-.eE0123456789"); rest != s {
		return len(s) - len(rest)
	}
	depth, backslashes, quoted := 0, 0, false
	for i := range len(s) {
		switch c := s[i]; {
		case c == '"' && backslashes%(2*escapes+2) == escapes:
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
		if s[i] == '\\' {
			backslashes++
			continue
		}
		if backslashes = 0; depth <= 0 && !quoted {
			return i + 1
		}
	}
	return len(s)
}
