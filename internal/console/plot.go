package console

import (
	"fmt"
	"strings"
	"time"
)

// The box of a plot's SVG. Zero is at the floor, and the peak at the ceiling.
const (
	plotWidth   = 300
	plotFloor   = 46
	plotCeiling = 3
)

// A plot is the SVG paths of one figure's history.
type plot struct {
	Line, Area string
	peak       int64
}

// An axis is the time that the plots show.
type axis struct {
	end  time.Time
	span time.Duration
	gap  time.Duration // between two samples that no line may join
}

// draw leaves a gap wherever the figure was unknown, or nothing was measured.
func (a axis) draw(history []sample, figure int) (p plot) {
	for _, s := range history {
		if v := s.values[figure]; v != nil {
			p.peak = max(p.peak, *v)
		}
	}
	var line, area strings.Builder
	for len(history) > 0 {
		n := 0
		for n < len(history) && history[n].values[figure] != nil && (n == 0 || history[n].at.Sub(history[n-1].at) <= a.gap) {
			n++
		}
		if n > 0 {
			var points []byte
			for _, s := range history[:n] {
				y := plotFloor - (plotFloor-plotCeiling)*float64(*s.values[figure])/float64(max(p.peak, 1))
				points = fmt.Appendf(points, " %.1f %.1f", a.x(s), y)
			}
			fmt.Fprintf(&line, "M%sh0", points) // h0 makes a dot of a lone sample
			fmt.Fprintf(&area, "M%sV%dH%.1fZ", points, plotFloor, a.x(history[0]))
		}
		history = history[max(n, 1):]
	}
	p.Line, p.Area = line.String(), area.String()
	return p
}

func (a axis) x(s sample) float64 { return plotWidth * (1 - float64(a.end.Sub(s.at))/float64(a.span)) }
