package config

import (
	"fmt"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// maxWeight bounds a config with its aliases written out, roughly in bytes.
const maxWeight = 4 << 20

const noSettings = "the file has no settings: begin with a line such as broker: memory://"

type kind uint8

const (
	kindBroken kind = iota // its problem is already reported
	kindNull
	kindScalar
	kindList
	kindBlock
)

// A node is a YAML value with its aliases and merges resolved. Scalars stay
// text, so that the setting's type decides what 0123 or no means.
type node struct {
	kind     kind
	line     int
	text     string
	items    []*node
	entries  []entry
	anchored bool
}

type entry struct {
	key   string
	line  int
	value *node
}

type anchor struct {
	value  *node
	weight int
}

type treeBuilder struct {
	anchors  map[string]anchor
	weight   int
	exploded *Problem
	problems []*Problem
}

// readTree returns a nil root if the file is not worth decoding.
func readTree(data []byte) (*node, []*Problem) {
	text, problems := readText(data)
	if len(problems) > 0 {
		return nil, problems
	}
	body, problem := parseYAML(text)
	if problem != nil {
		return nil, []*Problem{problem}
	}
	if body == nil {
		return nil, []*Problem{{Text: noSettings}}
	}
	b := treeBuilder{anchors: map[string]anchor{}}
	root := b.build(body, "")
	if b.exploded != nil {
		return nil, []*Problem{b.exploded}
	}
	return root, b.problems
}

func (b *treeBuilder) refuse(line int, path, text string) *node {
	b.problems = append(b.problems, &Problem{Line: line, Key: path, Text: text})
	return &node{line: line}
}

// build repeats no value in a problem: what looks like an alias, an anchor or a
// tag may be a password that lacks its quotes.
func (b *treeBuilder) build(from ast.Node, path string) *node {
	if from == nil || b.exploded != nil {
		return &node{kind: kindNull}
	}
	b.weight += 8
	line := from.GetToken().Position.Line
	switch n := from.(type) {
	case *ast.NullNode:
		return &node{kind: kindNull, line: line}
	case *ast.MappingNode:
		return b.block(n, path)
	case *ast.SequenceNode:
		list := &node{kind: kindList, line: line}
		for i, item := range n.Values {
			list.items = append(list.items, b.build(item, index(path, i)))
		}
		return list
	case *ast.AnchorNode:
		before := b.weight
		value := b.build(n.Value, path)
		if value.kind == kindNull {
			value = b.refuse(line, path, "an anchor with no value: put a value that starts with & in quotes")
		}
		value.anchored = true
		b.anchors[n.Name.GetToken().Value] = anchor{value, b.weight - before}
		return value
	case *ast.AliasNode:
		return b.alias(n.Value.GetToken().Value, line, path)
	case *ast.TagNode:
		if n.Start.Value != "!!str" && n.Start.Value != "!!int" && n.Start.Value != "!!float" && n.Start.Value != "!!bool" {
			return b.refuse(line, path, "YAML tags are not supported: put a value that starts with ! in quotes, and write a variable as ${NAME}")
		}
		return b.build(n.Value, path)
	case *ast.MappingKeyNode:
		return b.build(n.Value, path)
	case *ast.LiteralNode:
		return b.scalar(n.Value.GetToken(), line, path)
	case ast.ScalarNode:
		return b.scalar(n.GetToken(), line, path)
	}
	return b.refuse(line, path, "not a value, a list or a block of keys")
}

func (b *treeBuilder) scalar(t *token.Token, line int, path string) *node {
	b.weight += len(t.Value)
	switch {
	case strings.Contains(t.Value, "\uFFFD"):
		return b.refuse(line, path, "holds bytes that are not UTF-8: save the file as UTF-8")
	case t.Type == token.StringType && strings.IndexAny(t.Value, "“”‘’„") == 0:
		return b.refuse(line, path, `starts with a curly quote, which YAML takes for part of the value: use " or '`)
	}
	return &node{kind: kindScalar, line: line, text: unmask.Replace(t.Value)}
}

func (b *treeBuilder) alias(name string, line int, path string) *node {
	a, ok := b.anchors[name]
	if !ok {
		return b.refuse(line, path, "an alias with no anchor above it: put a value that starts with * in quotes")
	}
	if b.weight += a.weight; b.weight > maxWeight {
		b.exploded = &Problem{Line: line, Text: "the aliases expand to more than 4 MiB: do not nest them so often"}
	}
	return a.value
}

func (b *treeBuilder) block(from *ast.MappingNode, path string) *node {
	block := &node{kind: kindBlock, line: from.GetToken().Position.Line}
	seen := map[string]int{}
	var merged []entry
	for _, pair := range from.Values {
		line := pair.Key.GetToken().Position.Line
		if pair.Key.IsMergeKey() {
			merged = append(merged, b.merge(pair.Value, line, path)...)
			continue
		}
		if from.IsFlowStyle && pair.Start.Type != token.MappingValueType {
			b.refuse(line, path, "an entry in braces is not key: value: put a value with a comma or a brace in quotes")
			continue
		}
		key := b.build(pair.Key, path)
		if key.kind != kindScalar {
			if key.kind != kindBroken {
				b.refuse(line, path, "a key must be a name: put it in quotes")
			}
			continue
		}
		value := b.build(pair.Value, child(path, key.text))
		if first, again := seen[key.text]; again {
			b.refuse(line, child(path, key.text), fmt.Sprintf("already set on line %d: keep one of the two", first))
			continue
		}
		seen[key.text] = line
		block.entries = append(block.entries, entry{key.text, line, value})
	}
	for _, e := range merged {
		if _, overridden := seen[e.key]; !overridden {
			seen[e.key] = e.line
			block.entries = append(block.entries, e)
		}
	}
	return block
}

// merge returns the entries that a << key brings, those that win first.
func (b *treeBuilder) merge(from ast.Node, line int, path string) []entry {
	sources := []*node{b.build(from, path)}
	if sources[0].kind == kindList {
		sources = sources[0].items
	}
	if b.exploded != nil {
		return nil
	}
	var entries []entry
	for _, source := range sources {
		if source.kind != kindBlock && source.kind != kindBroken {
			b.refuse(line, path, "<< merges blocks of keys only: give it an alias of one, or a list of such aliases")
		}
		entries = append(entries, source.entries...)
	}
	return entries
}

func child(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }
