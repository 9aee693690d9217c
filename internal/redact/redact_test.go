package redact

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestCredentialsAreMaskedAndTheRestIsKept(t *testing.T) {
	for in, want := range map[string]string{
		"dial amqp://app:p@ss@mq:5672/x failed":                   "dial amqp://app:[redacted]@mq:5672/x failed",
		"host=db password='a b' user=u":                           "host=db password=[redacted] user=u",
		`GET "https://x/y?access_token=abc&z=1"`:                  `GET "https://x/y?access_token=[redacted]&z=1"`,
		`{"api_key": "abc","n":1}`:                                `{"api_key": [redacted],"n":1}`,
		"Authorization: Bearer eyJhbGci.OiJI":                     "Authorization: Bearer [redacted]",
		"postgres://app@srv:pw@db, https://AKIA:ab/pw@s3":         "postgres://app@srv:[redacted]@db, https://AKIA:[redacted]@s3",
		`password = pw {Password:pw} \"password\":\"pw\"`:         `password = [redacted] {Password:[redacted]} \"password\":[redacted]`,
		"authorization: bearer eyJhbGci.OiJI":                     "authorization: bearer [redacted]",
		`bad {"secret":{"value":"pw"},"n":1}`:                     `bad {"secret":[redacted],"n":1}`,
		`bad "{\"api_key\":[\"pw\",\"pw\"]}"`:                     `bad "{\"api_key\":[redacted]}"`,
		`{'password': 'pw'}`:                                      `{'password': [redacted]}`,
		`header "Cookie": is missing, Get "http://h/cookie": 503`: `header "Cookie": is missing, Get "http://h/cookie": 503`,
		"PASSWD=pw":                               "PASSWD=[redacted]",
		"secret=pw":                               "secret=[redacted]",
		"\u017fecret=pw":                          "\u017fecret=[redacted]",
		"X-Amz-Signature=abc":                     "X-Amz-Signature=[redacted]",
		"sent Bearer eyJhbGci.OiJI":               "sent Bearer [redacted]",
		"Authorization: Basic dXNlcjpwdw==":       "Authorization: Basic [redacted]",
		"denied for known-secret":                 "denied for [redacted]",
		"the test of http://h:80/a@b: bad token:": "the test of http://h:80/a@b: bad token:",
	} {
		if got := Text(in, []string{"", "test", "known-secret"}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzNothingOfASecretFieldIsLeft(f *testing.F) {
	f.Add(`a\",]}`, uint8(0), uint8(255))
	f.Add(`\`, uint8(2), uint8(60))
	f.Fuzz(func(t *testing.T, noise string, wraps, keep uint8) {
		const hush = "HUSH"
		value, _ := json.Marshal([]map[string]string{{noise: hush}, {hush: noise + hush}})
		text := fmt.Sprintf(`{"n":1,"cookie":%s}`, value)
		for range wraps % 3 {
			text = fmt.Sprintf("got %q", text)
		}
		if got := maskFields(text[:min(len(text), int(keep))]); strings.Contains(got, hush) {
			t.Errorf("%s became %s", text, got)
		}
	})
}
