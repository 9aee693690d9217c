package console

import (
	"encoding/json"
	"html"
	"net/url"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzShownTextHasNoMarkupAndNothingHidden(f *testing.F) {
	for _, seed := range []string{"<b>&amp;\"'", "a\u202e\u200b\x00\r\n\xff\ufffd€", "\u3164", "\ufe0f\U000e0100", "\u2800"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shown := strings.NewReplacer("<mark>", "", "</mark>", "").Replace(string(visible(text, "")))
		hidden := func(r rune) bool {
			return r == '\u2800' || unicode.In(r, unicode.C, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
		}
		if strings.ContainsAny(shown, `<>"'`) || !utf8.ValidString(shown) || strings.ContainsFunc(shown, hidden) {
			t.Errorf("%q became %q", text, shown)
		}
		if !strings.Contains(shown, `\`) && html.UnescapeString(shown) != text {
			t.Errorf("%q was changed to %q", text, shown)
		}
	})
}

func FuzzMaskedJSONIsJSONAndOtherwiseTheSame(f *testing.F) {
	for _, seed := range []string{`{"a":[1e9,-0.10,"\\\"\u00e9"] , "token" : "x"}`, `"hunter\u0032"`, `{"password":`, `12`, `{"secret":[{"a":1}],"b":2}`, `\"token\": \"x`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		m := masker{"hunter2"}
		got := m.body(body)
		var text string
		_ = json.Unmarshal(got, &text)
		if json.Valid(body) && !json.Valid(got) || text == "hunter2" || !strings.Contains(string(got), masked) && string(got) != string(body) {
			t.Errorf("%q became %q", body, got)
		}
		if v := m.viewBody(body); len(v.Text) > maxShownText {
			t.Errorf("%d bytes are shown", len(v.Text))
		}
	})
}

func FuzzQuerySurvivesALinkAndNeverWidens(f *testing.F) {
	for _, seed := range []string{"error=a%26b&since=2d&until=1h", "id=+", "since=0001-01-01", "reason=x&group=1", "until=-5m"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		values, _ := url.ParseQuery(text)
		q, err := parseQuery(values)
		if err != nil {
			return
		}
		if typed := q.In("").At("") != ""; typed != q.Filters() {
			t.Errorf("%q filters: %t", text, q.Filters())
		}
		values, _ = url.ParseQuery(strings.TrimPrefix(q.At(""), "?"))
		if again, _ := parseQuery(values); again.At("") != q.At("") {
			t.Errorf("%q became %q", q.At(""), again.At(""))
		}
	})
}
