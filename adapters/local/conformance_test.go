package local

import (
	"fmt"
	"hash/crc32"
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
			// A file for each case. They all run at once, and SQLite's lock has no
			// queue, so on a busy machine one would wait for it past its lease.
			cfg.Broker += fmt.Sprintf(".%x", crc32.ChecksumIEEE([]byte(t.Name())))
			b, err := New(cfg, Options{})
			if err != nil {
				t.Fatal(err)
			}
			return b
		},
	})
}
