package config

import (
	"testing"
	"time"
)

func TestAPoolAndAPolicyFillInWhatASubscriptionLeavesOut(t *testing.T) {
	c := under(t, v1+"defaults: {concurrency: 8, breaker: {failures: 50}}", onKafka+`pools: {main: {concurrency: 200}}
subscriptions:
  pooled: {topics: [t], pool: main, breaker: {cooldown: 1s}}
  plain: {topics: [t]}`)
	if s := c.Subscriptions["pooled"]; s.Concurrency != 200 || s.Weight != 1 || s.Breaker != (Breaker{50, time.Second}) {
		t.Errorf("got %+v", s)
	}
	if s := c.Subscriptions["plain"]; s.Concurrency != 8 || s.Weight != 0 || s.Breaker != (Breaker{50, 5 * time.Second}) {
		t.Errorf("got %+v", s)
	}
}
