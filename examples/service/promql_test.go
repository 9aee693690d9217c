package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A query is PromQL, with the labels that are shown of its result.
type query struct {
	where, expr string
	shown       []string
}

// metrics holds the values of each label of each metric on a page.
type metrics map[string]map[string][]string

var (
	sample   = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? `)
	matcher  = regexp.MustCompile(`(\w+)\s*(=~|!~|!=|=)\s*"([^"]*)"`)
	grouping = regexp.MustCompile(`\b(?:by|without|on|ignoring|group_left|group_right)\s*\(([^)]*)\)`)
	selector = regexp.MustCompile(`\b([A-Za-z_]\w*)\s*(\(|\{[^}]*\})?`)
	word     = regexp.MustCompile(`\w+`)

	keywords = []string{"and", "or", "unless", "bool", "offset"}

	// Prometheus adds these as it scrapes.
	targetLabels = []string{"namespace", "job", "instance"}

	// The values of these are Ferry's, and not a deployment's.
	enumerations = []string{"ferry_state", "ferry_reason", "ferry_outcome", "messaging_operation_name"}
)

func firstGroups(pattern *regexp.Regexp, text string) (groups []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

func parseMetrics(page string) metrics {
	all := metrics{}
	for _, line := range sample.FindAllStringSubmatch(page, -1) {
		name := line[1]
		if all[name] == nil {
			all[name] = map[string][]string{}
		}
		for _, label := range matcher.FindAllStringSubmatch(line[2], -1) {
			all[name][label[1]] = append(all[name][label[1]], label[3])
		}
	}
	return all
}

// lacking lists what the queries use and the page does not have. Every metric of
// a query must have the labels by which it groups, and those that it shows.
func (all metrics) lacking(lists ...[]query) (problems []string) {
	for _, q := range slices.Concat(lists...) {
		shared := slices.Concat(q.shown, word.FindAllString(strings.Join(firstGroups(grouping, q.expr), ","), -1))
		for _, s := range selector.FindAllStringSubmatch(grouping.ReplaceAllString(q.expr, ""), -1) {
			if name, rest := s[1], s[2]; rest != "(" && !slices.Contains(keywords, name) {
				for _, what := range all.lackingIn(name, rest, shared) {
					problems = append(problems, q.where+": "+what)
				}
			}
		}
	}
	return problems
}

func (all metrics) lackingIn(name, matchers string, labels []string) (problems []string) {
	have, ok := all[name]
	if !ok {
		return []string{name}
	}
	for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
		label, operator, value := m[1], m[2], m[3]
		labels = append(slices.Clip(labels), label)
		if slices.Contains(enumerations, label) && !strings.Contains(operator, "~") && !slices.Contains(have[label], value) {
			problems = append(problems, fmt.Sprintf("%s{%s=%q}", name, label, value))
		}
	}
	for _, label := range labels {
		if have[label] == nil && !slices.Contains(targetLabels, label) {
			problems = append(problems, fmt.Sprintf("%s{%s}", name, label))
		}
	}
	return problems
}

func TestAWrongNameLabelOrValueInAQueryIsFound(t *testing.T) {
	page := parseMetrics("# HELP c text\na_total{ferry_state=\"open\",group=\"g\"} 1\nb 2\n")
	for expr, want := range map[string]string{
		`sum by (job, group) (rate(a_total{ferry_state="open", job=~"$job"}[5m])) > 0.5`: "",
		`b or max(c)`:                    "q: c",
		`a_total{grop="g"}`:              "q: a_total{grop}",
		`a_total{ferry_state!="opened"}`: `q: a_total{ferry_state="opened"}`,
		`max by (group) (a_total / b)`:   "q: b{group}",
	} {
		if got := strings.Join(page.lacking([]query{{where: "q", expr: expr}}), ","); got != want {
			t.Errorf("%s: got %q, want %q", expr, got, want)
		}
	}
	if got := page.lacking([]query{{"q", "b", []string{"group"}}}); len(got) != 1 {
		t.Errorf("a legend's wrong label gave %q", got)
	}
}
