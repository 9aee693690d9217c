package memory_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/adaptertest"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	shared := open(t, config.Config{Broker: "memory://"}, nil)
	adaptertest.Run(t, adaptertest.Harness{
		URL: "memory://",
		New: func(t *testing.T, cfg config.Config) adapters.Broker { return open(t, cfg, shared) },
	})
}

func open(t *testing.T, cfg config.Config, share *memory.Broker) *memory.Broker {
	t.Helper()
	b, err := memory.New(cfg, memory.Options{Share: share})
	if err != nil {
		t.Fatal(err)
	}
	return b
}
