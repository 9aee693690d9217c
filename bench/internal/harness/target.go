package harness

import (
	"math"
	"slices"
)

// Quantile returns the least of the values that at least the fraction q of them do
// not exceed, or NaN if there are none.
func Quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	rank := int(math.Ceil(q * float64(len(values))))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

// A summary is one metric of one contestant, over the rounds.
type summary struct {
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Runs   []float64 `json:"runs"`
}

func summarise(runs []float64) summary {
	sorted, n := slices.Sorted(slices.Values(runs)), len(runs)
	return summary{(sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[0], sorted[n-1], runs}
}

// A Figure is a number worked out from medians. It is NaN if one that it needs is
// missing, so that no target is met for want of a rival.
type Figure func(r *report, caseName string) float64

// Median is a contestant's median of a metric.
func Median(metric, contestant string) Figure {
	return func(r *report, caseName string) float64 { return r.median(caseName, contestant, metric) }
}

// Highest is the highest of the contestants' medians of a metric.
func Highest(metric string, contestants ...string) Figure {
	return func(r *report, caseName string) float64 {
		highest := math.Inf(-1)
		for _, contestant := range contestants {
			highest = max(highest, r.median(caseName, contestant, metric))
		}
		return highest
	}
}

// In is f for another case, which must come no later than the target's own.
func (f Figure) In(other string) Figure {
	return func(r *report, _ string) float64 { return f(r, other) }
}

// Over is f divided by g.
func (f Figure) Over(g Figure) Figure {
	return func(r *report, caseName string) float64 { return f(r, caseName) / g(r, caseName) }
}

// Minus is f less g.
func (f Figure) Minus(g Figure) Figure {
	return func(r *report, caseName string) float64 { return f(r, caseName) - g(r, caseName) }
}

// A Target is a bound on a figure.
type Target struct {
	text     string
	figure   Figure
	min, max float64
}

// AtLeast is met if f is bound or more. The text says what f is: "Ferry / raw".
func AtLeast(text string, f Figure, bound float64) Target { return Target{text, f, bound, math.Inf(1)} }

// AtMost is met if f is bound or less.
func AtMost(text string, f Figure, bound float64) Target { return Target{text, f, math.Inf(-1), bound} }

// Between is met if f is from low to high.
func Between(text string, f Figure, low, high float64) Target { return Target{text, f, low, high} }

type verdict struct {
	Figure  string   `json:"figure"`
	Target  string   `json:"target"`
	Value   *float64 `json:"value"`
	Verdict string   `json:"verdict"` // met, missed or not run
}

func (t Target) judge(r *report, caseName string) verdict {
	v := verdict{Figure: t.text, Target: exact(t.min) + " to " + exact(t.max), Verdict: "not run"}
	switch {
	case math.IsInf(t.max, 1):
		v.Target = "at least " + exact(t.min)
	case math.IsInf(t.min, -1):
		v.Target = "at most " + exact(t.max)
	}
	value := t.figure(r, caseName)
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return v
	}
	v.Value, v.Verdict = &value, "missed"
	if value >= t.min && value <= t.max {
		v.Verdict = "met"
	}
	return v
}
