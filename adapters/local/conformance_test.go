package local

import (
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/adaptertest"
	"github.com/ferry/ferry/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	adaptertest.Run(t, adaptertest.Harness{
		URL: "local://" + filepath.Join(t.TempDir(), "broker.db"),
		New: func(t *testing.T, cfg config.Config) adapters.Broker {
			b, err := New(cfg, Options{})
			if err != nil {
				t.Fatal(err)
			}
			return b
		},
	})
}
