// Package redact takes secrets out of text that Ferry did not write, such as a
// handler's error, before it is logged or stored.
package redact

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const mask = "[redacted]"

// minSecret keeps a password such as "test" from blanking ordinary words.
const minSecret = 6

var (
	// A port followed by a path is not a password, though the path has an @.
	urlPassword = regexp.MustCompile(`(://[^\s:/]*:)(?:\d*[^\s\d/]\S*|\d+)@`)
	assignment  = regexp.MustCompile(`(?i)((?:password|passwd|secret|secret_?access_?key|token|api[_-]?key|signature)` +
		`(?:\s*=\s*|\\?["']:\s*|:))(\\"[^"]*"|"[^"]*"|'[^']*'|[^\s&;,"'}]+)`)
	credentials = regexp.MustCompile(`(\bBearer |(?i:authorization:\s*\[?(?:basic|bearer) ))[\w.~+/=-]{8,}`)
)

// Text masks the given secrets, and whatever has the shape of a credential: the
// password in a URL, password=… and its kin, a secret field of JSON, and a bearer token.
func Text(s string, secrets []string) string {
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			s = strings.ReplaceAll(s, secret, mask)
		}
	}
	if s = maskFields(s); strings.Contains(s, "://") {
		s = urlPassword.ReplaceAllString(s, "${1}"+mask+"@")
	}
	if !mayNameSecret(s) {
		return s
	}
	s = assignment.ReplaceAllString(s, "${1}"+mask)
	return credentials.ReplaceAllString(s, "${1}"+mask)
}

// Every match of assignment and of credentials has one of these in it.
var telltales = []string{"passw", "secret", "token", "api", "signature", "bearer", "authorization"}

// mayNameSecret spares most text the patterns, which cost more than the rest of a
// failure. They fold case beyond ASCII, so other text is left to them.
func mayNameSecret(s string) bool {
	if strings.ContainsFunc(s, func(r rune) bool { return r > unicode.MaxASCII }) {
		return true
	}
	s = strings.ToLower(s)
	return slices.ContainsFunc(telltales, func(word string) bool { return strings.Contains(s, word) })
}
