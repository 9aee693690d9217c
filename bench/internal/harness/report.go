package harness

import (
	"fmt"
	"maps"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
)

type report struct {
	Hardware string            `json:"hardware"`
	Versions map[string]string `json:"versions"`
	Rounds   int               `json:"rounds"`
	Scale    float64           `json:"scale"`
	Cases    []*caseReport     `json:"cases"`
}

type caseReport struct {
	Name        string    `json:"name"`
	Title       string    `json:"title"`
	Contestants []*entry  `json:"contestants"`
	Targets     []verdict `json:"targets"`
}

type entry struct {
	Name     string             `json:"name"`
	Settings string             `json:"settings"`
	Messages int                `json:"messages"`
	Metrics  map[string]summary `json:"metrics"`
	Error    string             `json:"error,omitempty"` // then there are no metrics
}

func (e *entry) add(r Result) {
	for metric, value := range r.Metrics {
		e.Metrics[metric] = summarise(append(e.Metrics[metric].Runs, value))
	}
}

func (r *report) median(caseName, contestant, metric string) float64 {
	for _, c := range r.Cases {
		for _, e := range c.Contestants {
			if s, ok := e.Metrics[metric]; ok && c.Name == caseName && e.Name == contestant {
				return s.Median
			}
		}
	}
	return math.NaN()
}

func hardware() string {
	var kib float64
	_, _ = fmt.Sscan(procField("/proc/meminfo", "MemTotal"), &kib)
	return fmt.Sprintf("%d cores of %s, %.0f GiB, %s/%s",
		runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), kib/(1<<20), runtime.GOOS, runtime.GOARCH)
}

func moduleVersions(paths []string) map[string]string {
	versions := map[string]string{"Go": strings.TrimPrefix(runtime.Version(), "go")}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if slices.Contains(paths, module.Path) {
				versions[strings.TrimPrefix(module.Path, "github.com/")] = module.Version
			}
		}
	}
	return versions
}

func (r *report) markdown() string {
	var b strings.Builder
	var versions []string
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		versions = append(versions, name+" "+r.Versions[name])
	}
	fmt.Fprintf(&b, "Hardware: %s.\n\nVersions: %s.\n\n", r.Hardware, strings.Join(versions, ", "))
	fmt.Fprintf(&b, "Medians, with the least and the most in brackets. Rounds: %d. Scale: %s.\n\n", r.Rounds, exact(r.Scale))
	header(&b, "Case", "Figure", "Target", "Measured", "Verdict")
	for _, c := range r.Cases {
		for _, v := range c.Targets {
			value := ""
			if v.Value != nil {
				value = rounded(*v.Value)
			}
			row(&b, c.Title, v.Figure, v.Target, value, v.Verdict)
		}
	}
	for _, c := range r.Cases {
		c.markdown(&b)
	}
	return b.String()
}

func (c *caseReport) markdown(b *strings.Builder) {
	fmt.Fprintf(b, "\n### %s (`%s`)\n\n", c.Title, c.Name)
	all := map[string]summary{}
	for _, e := range c.Contestants {
		maps.Copy(all, e.Metrics)
	}
	metrics := metricOrder(all)
	header(b, slices.Concat([]string{"Contestant"}, metrics, []string{"Messages", "Settings"})...)
	for _, e := range c.Contestants {
		cells := []string{e.Name}
		for _, metric := range metrics {
			cells = append(cells, e.Metrics[metric].String())
		}
		settings := e.Settings
		if e.Error != "" {
			settings = "**No result:** " + e.Error
		}
		row(b, append(cells, grouped(e.Messages), settings)...)
	}
}

// metricOrder puts the usual metrics first.
func metricOrder[V summary | float64](metrics map[string]V) []string {
	var names []string
	for _, name := range append([]string{Rate, CPU, Allocs, Memory}, slices.Sorted(maps.Keys(metrics))...) {
		if _, ok := metrics[name]; ok && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (s summary) String() string {
	if len(s.Runs) == 0 {
		return ""
	}
	if rounded(s.Min) == rounded(s.Max) {
		return rounded(s.Median)
	}
	return fmt.Sprintf("%s (%s–%s)", rounded(s.Median), rounded(s.Min), rounded(s.Max))
}

func header(b *strings.Builder, cells ...string) {
	row(b, cells...)
	b.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
}

func row(b *strings.Builder, cells ...string) {
	escape := strings.NewReplacer("|", `\|`, "\n", "; ")
	for _, cell := range cells {
		b.WriteString("| " + escape.Replace(cell) + " ")
	}
	b.WriteString("|\n")
}

func exact(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

// rounded keeps three significant digits.
func rounded(v float64) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	if v >= 1000 {
		return grouped(int(v))
	}
	return exact(v)
}

func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}
