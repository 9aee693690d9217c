package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ferry/ferry"
)

// run serves until ctx ends or a part fails. Then the API and the consumer drain
// side by side, while the probes and /metrics go on answering.
func run(ctx context.Context, s settings, log *slog.Logger) (err error) {
	meters, metricsPage, err := newMetrics()
	if err != nil {
		return err
	}
	defer meters.Shutdown(context.WithoutCancel(ctx)) //nolint:errcheck // a scraped exporter has nothing to flush

	client, err := ferry.Open(ctx, s.config, ferry.WithLogger(log), ferry.WithMeterProvider(meters))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()

	// Before the probes are served: a client with no handler counts as a
	// publisher, which is ready without Run.
	if err := client.Handle("billing", ferry.JSON(billing{log}.handle)); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()

	ops := http.NewServeMux()
	ops.Handle("GET /metrics", metricsPage)
	ops.Handle("/", client.Probes())
	stopOps, err := serve("ops", s.ops, ops, log, stop)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopOps()) }()

	api := http.NewServeMux()
	api.Handle("POST /orders", intake{client, log})
	stopAPI, err := serve("api", s.api, api, log, stop)
	if err != nil {
		return err
	}
	apiStopped := make(chan error, 1)
	context.AfterFunc(ctx, func() { apiStopped <- stopAPI() })

	err = client.Run(ctx)
	stop()
	return errors.Join(err, <-apiStopped) // the last requests still need the client
}

func newMetrics() (*sdkmetric.MeterProvider, http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return nil, nil, fmt.Errorf("metrics: %w", err)
	}
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)), promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}

// requestTimeout bounds a request, and so the wait for the last ones.
const requestTimeout = 10 * time.Second

// serve listens at once, so that a port that is taken stops the start. If the
// server fails later it calls failed, and shutdown returns the reason.
func serve(name, address string, h http.Handler, log *slog.Logger, failed func()) (shutdown func() error, err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with -%s", err, name)
	}
	server := &http.Server{
		Handler:           h,
		ReadHeaderTimeout: 2 * time.Second,
		ReadTimeout:       4 * time.Second,
		WriteTimeout:      requestTimeout,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	served := make(chan error, 1)
	go func() {
		err := server.Serve(listener)
		if errors.Is(err, http.ErrServerClosed) {
			err = nil
		} else {
			failed()
		}
		served <- err
	}()
	log.Info("listening", "server", name, "address", listener.Addr().String())

	return func() error {
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		if err := errors.Join(server.Shutdown(ctx), server.Close(), <-served); err != nil {
			return fmt.Errorf("the %s server: %w", name, err)
		}
		return nil
	}, nil
}
