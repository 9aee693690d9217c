package config

import (
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/scanner"
	"github.com/goccy/go-yaml/token"
)

// The parser's time is quadratic in each of these, so they are checked first.
const (
	maxTokens   = 200_000
	maxDepth    = 24   // a { and its keys are a level each
	maxEntries  = 5000 // in one block
	maxKeyBytes = 512
	maxMarks    = 200 // tabs and < signs in one line
)

const severalDocuments = "a second YAML document begins here: a config is one document, so remove the --- or split the file"

// parseYAML returns the body of the only document, or nil if that is empty.
func parseYAML(text string) (body ast.Node, problem *Problem) {
	// The library indexes past the end of some malformed input.
	defer func() {
		if recover() != nil {
			body, problem = nil, &Problem{Text: "not valid YAML: look for an unfinished quote, escape, tag or bracket"}
		}
	}()
	tokens, problem := tokenize(maskReferences(text))
	if problem == nil {
		problem = checkShape(tokens)
	}
	if problem != nil {
		return nil, problem
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		var syntax yaml.Error
		if errors.As(err, &syntax) && syntax.GetToken() != nil {
			return nil, syntaxProblem(syntax.GetToken(), syntax.GetMessage())
		}
		return nil, &Problem{Text: "not valid YAML"}
	}
	for _, doc := range file.Docs {
		if doc.Body != nil && doc.Body.Type() != ast.DirectiveType {
			return doc.Body, nil
		}
	}
	return nil, nil
}

// tokenize leaves out comments and document markers, and refuses a second
// document.
func tokenize(text string) (token.Tokens, *Problem) {
	for i, line := range strings.Split(text, "\n") {
		if strings.Count(line, "\t")+strings.Count(line, "<") > maxMarks {
			return nil, &Problem{Line: i + 1, Text: fmt.Sprintf("this line has more than %d tabs or < signs, which no setting needs", maxMarks)}
		}
	}
	var s scanner.Scanner
	s.Init(text + "\n")
	var tokens token.Tokens
	var end *token.Token
	directive := 0 // the line of the last one
	for {
		scanned, err := s.Scan()
		for _, t := range scanned {
			switch {
			case t.Type == token.InvalidType:
				return nil, syntaxProblem(t, t.Error)
			case t.Type == token.DirectiveType && len(tokens) == 0:
				directive = t.Position.Line
			case t.Type == token.CommentType, t.Position.Line == directive:
			case t.Type == token.DocumentHeaderType, t.Type == token.DocumentEndType:
				if len(tokens) > 0 {
					end = t
				}
			case end != nil:
				return nil, &Problem{Line: end.Position.Line, Text: severalDocuments}
			default:
				tokens.Add(t)
			}
		}
		if errors.Is(err, io.EOF) {
			return tokens, nil
		}
		if err != nil {
			return nil, &Problem{Text: "not valid YAML"}
		}
	}
}

// checkShape refuses what would keep the parser busy for long.
func checkShape(tokens token.Tokens) *Problem {
	if len(tokens) > maxTokens {
		return &Problem{Text: fmt.Sprintf("the file has more than %d keys, values and marks: is it the right one?", maxTokens)}
	}
	var open nesting
	empty := 0
	for i, t := range tokens {
		if lacksValue(tokens[i:]) {
			empty++
		}
		entries := 0
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			open = append(open, level{column: bracket})
		case token.SequenceEndType, token.MappingEndType:
			open.leave(bracket)
			open = open[:max(len(open)-1, 0)]
		case token.CollectEntryType:
			open.leave(bracket)
		case token.SequenceEntryType, token.MappingKeyType:
			entries = open.enter(t.Position.Column)
		case token.MappingValueType:
			t = tokens[max(i-1, 0)]
			entries = open.enter(t.Position.Column)
		}
		var text string
		switch {
		case entries > 0 && len(t.Value) > maxKeyBytes:
			text = fmt.Sprintf("a key is longer than %d bytes", maxKeyBytes)
		case entries > maxEntries:
			text = fmt.Sprintf("a block has more than %d entries", maxEntries)
		case empty > maxEntries:
			text = fmt.Sprintf("more than %d entries have no value: write {} for an empty block", maxEntries)
		case len(open) > maxDepth:
			text = "nested far deeper than any setting is"
		default:
			continue
		}
		return &Problem{Line: t.Position.Line, Text: text}
	}
	return nil
}

// A nesting is the blocks and brackets that are open, outermost first.
type nesting []level

type level struct{ column, entries int }

// bracket is the column of a level that a [ or { opens: left of any key.
const bracket = math.MinInt

// leave closes the levels that lie to the right of column.
func (n *nesting) leave(column int) {
	for len(*n) > 0 && (*n)[len(*n)-1].column > column {
		*n = (*n)[:len(*n)-1]
	}
}

// enter adds an entry at column, and returns how many its block now has.
func (n *nesting) enter(column int) int {
	if n.leave(column); len(*n) == 0 || (*n)[len(*n)-1].column < column {
		*n = append(*n, level{column: column})
	}
	last := &(*n)[len(*n)-1]
	last.entries++
	return last.entries
}

// lacksValue reports whether the parser may insert a null after the first token.
func lacksValue(tokens token.Tokens) bool {
	if len(tokens) < 3 {
		return false
	}
	t, next, after := tokens[0], tokens[1], tokens[2]
	closes := func(t *token.Token) bool { return t.Type == token.CollectEntryType || t.Type == token.MappingEndType }
	switch t.Type {
	case token.MappingValueType, token.SequenceEntryType:
		start := t
		if t.Type == token.MappingValueType && t.Prev != nil {
			start = t.Prev
		}
		return closes(next) || next.Position.Line > t.Position.Line && next.Position.Column <= start.Position.Column
	case token.CollectEntryType, token.MappingStartType:
		return closes(after)
	}
	return false
}

// quotation matches where the library's messages repeat the source.
var quotation = regexp.MustCompile(`(?s)^'.*' (is a reserved character)$|(escape character|tag character|header option|YAML version).*`)

// syntaxProblem leaves the source out, since the line may hold a secret.
func syntaxProblem(at *token.Token, message string) *Problem {
	cause := strings.TrimSpace(quotation.ReplaceAllString(message, "$1$2"))
	if cause == "is a reserved character" {
		cause = "a value starts with a reserved character"
	}
	return &Problem{Line: at.Position.Line, Text: "not valid YAML (" + printable(cause) +
		"): check the indentation and the space after each colon here and just above, and put a value with punctuation in single quotes"}
}
