package kafka

import "github.com/ferry/ferry/internal/enforce"

// Sealed is for Ferry's own packages, which hold the config that b was made from
// to the policy. No other can read the result.
func (b *Broker) Sealed() enforce.Sealed { return enforce.Seal(b.cfg) }
