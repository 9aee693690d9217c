// Command service is a whole service, to copy. It takes orders over HTTP,
// publishes them and charges them, with probes, metrics and JSON logs.
//
//	go run ./examples/service
//	curl localhost:8080/orders -d '{"id": "o-1", "customer": "c-1", "cents": 1250}'
//	curl localhost:8081/status
//
// SIGINT or SIGTERM drains it, and a second one ends it at once.
package main

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
)

type settings struct {
	config   string
	api, ops string // addresses to listen on
}

func main() {
	var s settings
	flag.StringVar(&s.config, "c", "examples/service/ferry.yaml", "the config `FILE`")
	flag.StringVar(&s.api, "api", "127.0.0.1:8080", "the `ADDRESS` for POST /orders")
	flag.StringVar(&s.ops, "ops", "127.0.0.1:8081", "the `ADDRESS` for /livez, /readyz, /status and /metrics; in a pod, :8081")
	flag.Parse()

	log := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	slog.SetDefault(log) // for libraries that use package log
	if err := run(untilSignal(log), s, log); err != nil {
		log.Error("failed", "error", err)
		os.Exit(1)
	}
	log.Info("stopped")
}

// untilSignal returns a context that the first signal ends. The second ends the
// process, which loses no message: what is unfinished runs again.
func untilSignal(log *slog.Logger) context.Context {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		first := <-signals
		cancel()
		log.Info("draining; a second signal exits at once", "signal", first.String())
		log.Warn("exiting at once", "signal", (<-signals).String())
		os.Exit(1)
	}()
	return ctx
}
