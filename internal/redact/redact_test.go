package redact

import "testing"

func TestCredentialsAreMaskedAndTheRestIsKept(t *testing.T) {
	for in, want := range map[string]string{
		"dial amqp://app:p@ss@mq:5672/x failed":           "dial amqp://app:[redacted]@mq:5672/x failed",
		"host=db password='a b' user=u":                   "host=db password=[redacted] user=u",
		`GET "https://x/y?access_token=abc&z=1"`:          `GET "https://x/y?access_token=[redacted]&z=1"`,
		`{"api_key": "abc","n":1}`:                        `{"api_key": [redacted],"n":1}`,
		"Authorization: Bearer eyJhbGci.OiJI":             "Authorization: Bearer [redacted]",
		"postgres://app@srv:pw@db, https://AKIA:ab/pw@s3": "postgres://app@srv:[redacted]@db, https://AKIA:[redacted]@s3",
		`password = pw {Password:pw} \"password\":\"pw\"`: `password = [redacted] {Password:[redacted]} \"password\":[redacted]`,
		"authorization: bearer eyJhbGci.OiJI":             "authorization: bearer [redacted]",
		"PASSWD=pw":                                       "PASSWD=[redacted]",
		"secret=pw":                                       "secret=[redacted]",
		"\u017fecret=pw":                                  "\u017fecret=[redacted]",
		"X-Amz-Signature=abc":                             "X-Amz-Signature=[redacted]",
		"sent Bearer eyJhbGci.OiJI":                       "sent Bearer [redacted]",
		"Authorization: Basic dXNlcjpwdw==":               "Authorization: Basic [redacted]",
		"denied for known-secret":                         "denied for [redacted]",
		"the test of http://h:80/a@b: bad token:":         "the test of http://h:80/a@b: bad token:",
	} {
		if got := Text(in, []string{"", "test", "known-secret"}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
