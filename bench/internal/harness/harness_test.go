package harness

import (
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestMedianIgnoresOrderAndOutliers(t *testing.T) {
	for want, runs := range map[float64][]float64{7: {7}, 2: {900, 1, 2}, 2.5: {3, 900, 1, 2}} {
		if got := summarise(runs).Median; got != want {
			t.Errorf("the median of %v is %v, want %v", runs, got, want)
		}
	}
	if got := summarise([]float64{51_234, 1_049_000, 0.12345}).String(); got != "51,200 (0.123–1,050,000)" {
		t.Errorf("got %s", got)
	}
}

func TestQuantileIsTheNearestRank(t *testing.T) {
	var values []float64
	for v := 200; v > 0; v-- {
		values = append(values, float64(v))
	}
	for q, want := range map[float64]float64{0: 1, 0.5: 100, 0.99: 198, 0.999: 200} {
		if got := Quantile(values, q); got != want {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
}

func TestBodyCarriesItsNumber(t *testing.T) {
	for _, seq := range []int{0, 9, 12_345_678} {
		if got := Seq(Body(seq)); got != seq {
			t.Errorf("got %d, want %d", got, seq)
		}
	}
	for _, body := range []string{"", string(Body(1)[:BodySize-1]), strings.Repeat("x", BodySize)} {
		if got := Seq([]byte(body)); got != -1 {
			t.Errorf("%q has the number %d", body, got)
		}
	}
}

func TestRepeatNeverMakesUpForMissingMessage(t *testing.T) {
	for _, n := range []int{63, 64, 65, 128} {
		for missing := range n {
			m := NewMeter(n)
			for seq := range n {
				if seq == missing {
					seq = (seq + 1) % n
				}
				m.Handled(seq)
			}
			for _, verified := range []bool{false, true} {
				if _, err := m.result(verified); err == nil || !strings.Contains(err.Error(), "missing") {
					t.Fatalf("without %d of %d: %v", missing, n, err)
				}
			}
			m.Handled(missing)
			if err := m.tally.Check(); err != nil {
				t.Fatalf("with all %d: %v", n, err)
			}
			<-m.Done()
		}
	}
}

func TestMessageOfAnotherRunFails(t *testing.T) {
	for _, stray := range []int{-1, 1} {
		tally := NewTally(1)
		tally.Add(0)
		tally.Add(stray)
		if tally.Check() == nil {
			t.Errorf("%d passed", stray)
		}
	}
}

func TestWindowLeavesOutJoiningAndPrefetching(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// It joins for a minute, and then fetches 1,000 a second, always 80 ahead.
		const n, ahead = 1000, 80
		m := NewMeter(n)
		time.Sleep(time.Minute)
		for seq := range n {
			if seq+ahead < n {
				time.Sleep(time.Millisecond)
			}
			m.Handled(seq)
		}
		if got := m.Rate(); math.Abs(got-1000) > 0.001 {
			t.Errorf("the rate is %v", got)
		}
	})
}

func TestChildMustAccountForEveryMessage(t *testing.T) {
	const line = "a log line\n" + `RESULT {"messages":5,"metrics":{"messages/s":2}}` + "\n"
	if r, err := parseResult(line, 5); err != nil || r.Metrics[Rate] != 2 {
		t.Errorf("got %v, %v", r, err)
	}
	for _, output := range []string{line, "", "RESULT {"} {
		if _, err := parseResult(output, 6); err == nil {
			t.Errorf("%q passed", output)
		}
	}
}

func TestTargetIsMetOnlyWithEveryMedianAndWithinItsBounds(t *testing.T) {
	contestant := func(name string, runs ...float64) *entry {
		return &entry{Name: name, Metrics: map[string]summary{Rate: summarise(runs)}}
	}
	r := &report{Cases: []*caseReport{
		{Name: "other", Contestants: []*entry{contestant("ferry", 30)}},
		{Name: "this", Contestants: []*entry{contestant("ferry", 1, 60, 900), contestant("raw", 100), contestant("peer", 10), {Name: "failed"}}},
	}}
	ferry, raw := Median(Rate, "ferry"), Median(Rate, "raw")
	for want, targets := range map[string][]Target{
		"met": {
			AtLeast("on the bound", ferry.Over(raw), 0.6),
			AtMost("a difference", raw.Minus(ferry), 40),
			Between("another case", ferry.Over(ferry.In("other")), 1.9, 2.1),
		},
		"missed": {
			AtLeast("under", ferry.Over(raw), 0.601),
			AtMost("over", ferry, 59),
			AtLeast("the best rival counts", ferry.Over(Highest(Rate, "raw", "peer")), 1),
		},
		"not run": {
			AtLeast("a rival failed", ferry.Over(Highest(Rate, "peer", "failed")), 1),
			AtMost("no such metric", Median(CPU, "ferry"), 1),
		},
	} {
		for _, target := range targets {
			if got := target.judge(r, "this").Verdict; got != want {
				t.Errorf("%s: %s, want %s", target.text, got, want)
			}
		}
	}
}
