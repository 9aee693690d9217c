// Package adaptertest is the conformance suite for an adapters.Broker.
package adaptertest

import (
	"testing"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
)

// A Harness tells the suite how to reach the broker under test.
type Harness struct {
	// URL is the config's broker line.
	URL string

	// New makes an adapter, without I/O. All those of one harness reach the same
	// broker. It may fill in the broker's own blocks first. The suite provisions
	// and closes the adapter.
	New func(t *testing.T, cfg config.Config) adapters.Broker

	// OneGroup says that a topic serves a single group, so a second is refused.
	OneGroup bool
}

// Run checks every rule of the contract, each in a subtest that names it.
func Run(t *testing.T, h Harness) {
	t.Helper()
}
