// Package sqlstore holds what the SQL stores share.
package sqlstore

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/ferry/ferry/config"
)

// VersionTable has a row for each [Schema] in the database.
const VersionTable = "ferry_schema"

// A Schema is a set of tables that are versioned together.
type Schema struct {
	Component string // its row in [VersionTable]
	Tables    []string

	// Migrations holds a script for each version in the folder Dir, in order of
	// name. A script records its own version, so that it can be run by hand.
	Migrations fs.FS
	Dir        string
}

// Found is what a database has of a [Schema].
type Found struct {
	Version int      // 0 if none is recorded
	Tables  []string // it may list others too
}

// Pending returns the scripts that bring a database up to date, or why it
// cannot be used.
func (s Schema) Pending(found Found, topology config.Topology) ([]string, error) {
	names, err := fs.Glob(s.Migrations, s.Dir+"/*.sql")
	if err != nil {
		return nil, err
	}
	var missing []string
	for _, table := range slices.Concat(s.Tables, []string{VersionTable}) {
		if !slices.Contains(found.Tables, table) {
			missing = append(missing, table)
		}
	}
	const wayOut = "apply the migrations (see docs/dedupe-table.md), or start once with topology: create"
	switch latest := len(names); {
	case found.Version > latest:
		return nil, fmt.Errorf("its %s schema is version %d, and this Ferry knows versions up to %d: upgrade Ferry", s.Component, found.Version, latest)
	case found.Version == latest && len(missing) > 0:
		return nil, fmt.Errorf("%s records version %d, but tables are missing (%s): restore them, or drop Ferry's other tables too to start with no keys",
			VersionTable, found.Version, strings.Join(missing, ", "))
	case found.Version == latest:
		return nil, nil
	case topology == config.TopologyVerify && len(missing) > 0:
		return nil, fmt.Errorf("topology is verify, and tables are missing (%s): %s", strings.Join(missing, ", "), wayOut)
	case topology == config.TopologyVerify:
		return nil, fmt.Errorf("topology is verify, and its %s schema is version %d, not %d: %s", s.Component, found.Version, latest, wayOut)
	}
	var scripts []string
	for _, name := range names[max(found.Version, 0):] {
		script, err := fs.ReadFile(s.Migrations, name)
		if err != nil {
			return nil, err
		}
		scripts = append(scripts, string(script))
	}
	return scripts, nil
}
