package local

import "github.com/ferry/ferry/config"

// Config returns the resolved config that b was made from, which a consumer or a
// producer holds to the policy along with its own. It must not be changed.
func (b *Broker) Config() config.Config { return b.cfg }
