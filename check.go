package ferry

import (
	"context"
	"log/slog"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/open"
)

// CheckOptions change what [Check] holds a service's config against.
type CheckOptions struct {
	// Policy is a path that replaces both the config's policy and FERRY_POLICY.
	Policy string

	// Broker is a URL that replaces the config's, to learn what would stop working
	// there. It is never contacted.
	Broker string
}

// Check reports on a service's config or a policy file: all that would stop
// [Open] before it connects, and the settings that would be in effect. It makes
// no connection and creates no file.
func Check(path string, opts CheckOptions) config.Report {
	return config.Inspect(path, config.InspectOptions{Policy: opts.Policy, Broker: opts.Broker, Adapter: checkAdapter})
}

func checkAdapter(cfg config.Config) error {
	broker, err := open.Broker(cfg, open.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return broker.Close(ctx)
}
