package route

import "strings"

// Matches reports whether a message's type matches any of the patterns, as a
// routing key matches the bindings of an AMQP topic exchange. No patterns
// match everything.
func Matches(patterns []string, messageType string) bool {
	for _, pattern := range patterns {
		if match(words(pattern), words(messageType)) {
			return true
		}
	}
	return len(patterns) == 0
}

func words(s string) []string {
	if s == "" {
		return nil
	}
	return strings.Split(s, ".")
}

// match backtracks to the last # only, which keeps it quadratic at worst.
func match(pattern, name []string) bool {
	p, n, hash, resume := 0, 0, -1, 0
	for n < len(name) {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			hash, resume = p, n
			p++
		case p < len(pattern) && (pattern[p] == "*" || pattern[p] == name[n]):
			p++
			n++
		case hash >= 0:
			resume++
			p, n = hash+1, resume
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == "#" {
		p++
	}
	return p == len(pattern)
}
