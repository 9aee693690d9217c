package sqlite

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency/internal/growth"
)

func BenchmarkClaimsAgainstTableSize(b *testing.B) {
	growth.Run(b, func(rows, expired int) growth.Table {
		cfg := config.Config{Idempotency: config.Idempotency{Store: "sqlite://" + filepath.Join(b.TempDir(), "dedupe.db")}}
		s, err := Open(b.Context(), cfg, Options{})
		if err != nil {
			b.Fatal(err)
		}
		s.stopPurging()
		b.Cleanup(func() { s.Close() })
		db := s.dedupe.DB
		// The large cache is for the filling alone.
		_, grow := db.Exec("PRAGMA cache_size = -2000000")
		_, fill := db.Exec(`
			WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ?3)
			INSERT INTO ferry_dedupe (key, topic, consumer_group, state, owner, seq, expires_at)
			SELECT lower(hex(randomblob(18))), ?1, ?2, 'done', 1 << 62, n, ?5 + n + iif(n <= ?4, -86400000, 86400000) FROM series`,
			growth.Topic, growth.Group, rows, expired, now())
		_, shrink := db.Exec("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA cache_size = -2000; PRAGMA shrink_memory")
		if err := errors.Join(grow, fill, shrink); err != nil {
			b.Fatal(err)
		}
		return growth.Table{Store: s, Purge: s.purge, Bytes: func() (n int64) {
			if err := db.QueryRow("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").Scan(&n); err != nil {
				b.Fatal(err)
			}
			return n
		}}
	})
}
