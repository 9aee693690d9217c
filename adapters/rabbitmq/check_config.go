package rabbitmq

import "github.com/ferry/ferry/internal/enforce"

// Config lets a consumer or a producer hold the config that b was made from to the
// policy, along with its own. Only Ferry can read the result.
func (b *Broker) Config() enforce.Sealed { return enforce.Seal(b.cfg) }
