// Package server assembles the daemon: it opens the service, and runs the API, console, MCP gateway, metrics
// listener and webhook dispatcher on it until shutdown.
package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/outbound/webhook"
	"github.com/parmana/parmana/internal/server/api"
	"github.com/parmana/parmana/internal/server/console"
	"github.com/parmana/parmana/internal/server/httpserver"
	"github.com/parmana/parmana/internal/server/mcp"
	"github.com/parmana/parmana/internal/server/mcp/calls"
	"github.com/parmana/parmana/internal/server/metrics"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
)

// Config configures Serve.
type Config struct {
	admin.StorageConfig
	ListenAddress string
	PublicURL     string
	// TLSCertPath and TLSKeyPath are paths of PEM files. A non-loopback ListenAddress requires either both paths or IsBehindProxy.
	TLSCertPath, TLSKeyPath string
	IsBehindProxy           bool
	// MetricsListenAddress, if set, is the address that serves /metrics.
	MetricsListenAddress string
	// MCPServersFile, if set, is the path of the mcpServers file that lists the gateway's upstream servers.
	MCPServersFile string
	// Service configures the service. Serve sets its Store, LoadKeys, IsShared, PublicURL, Warnings and Metrics.
	Service service.Config
}

const shutdownTimeout = 10 * time.Second

// Serve runs the daemon until ctx is canceled, and then drains in-flight requests. It calls onReady with the listener's
// URL once it accepts connections.
func Serve(ctx context.Context, config Config, onReady func(url string)) (err error) {
	if config.Service.Store, err = config.ConvertAndOpen(ctx, config.Service.Log); err != nil {
		return err
	}
	return errors.Join(ServeStore(ctx, config, onReady), config.Service.Store.Close())
}

// ServeStore is Serve for a store that the caller has opened and set in the service configuration.
func ServeStore(ctx context.Context, config Config, onReady func(url string)) error {
	config.Service.LoadKeys = config.ReadKeys
	config.Service.IsShared = config.PostgresDSN != ""
	listener, localURL, err := openListener(config)
	if err != nil {
		return err
	}
	defer listener.Close()
	publicURL, err := resolvePublicURL(config, localURL)
	if err != nil {
		return err
	}
	log := config.Service.Log
	webhooks := &webhook.Dispatcher{Store: config.Service.Store, Log: log, Getenv: config.Service.Getenv}
	servers, err := loadMCPServers(config)
	if err != nil {
		return err
	}
	// The membership heartbeat can call Warnings before the gateway has started.
	var startedGateway atomic.Pointer[mcp.Gateway]
	config.Service.PublicURL = strings.TrimRight(publicURL.String(), "/")
	config.Service.Warnings = func(state *statemachine.State) []string {
		if gateway := startedGateway.Load(); gateway != nil {
			return append(webhooks.ListWarnings(), gateway.ListWarnings(state)...)
		}
		return nil
	}
	collector := metrics.New()
	config.Service.Metrics = collector
	svc, err := service.Open(ctx, config.Service)
	if err != nil {
		return err
	}
	defer svc.Close()
	var backgroundTasks sync.WaitGroup
	defer backgroundTasks.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	backgroundTasks.Go(func() { webhooks.Run(ctx, svc) })

	metricsURL, stopMetrics, err := serveMetrics(ctx, config.MetricsListenAddress, collector.NewHandler(svc, webhooks))
	if err != nil {
		return err
	}
	defer stopMetrics()
	tracker, err := calls.StartTracker(ctx, svc, config.Service.Store, log)
	if err != nil {
		return err
	}
	backgroundTasks.Go(func() { tracker.RunReplySweeper(ctx) })
	gateway := mcp.Start(svc, tracker, servers, log)
	startedGateway.Store(gateway)
	handler := console.New(svc, publicURL, api.New(svc, gateway))
	server := httpserver.New(httpserver.DetachContext(handler), log)
	serveErrors := make(chan error, 1)
	go func() { serveErrors <- server.Serve(listener) }()
	log.Info("serving", "url", localURL, "publicUrl", config.Service.PublicURL, "metricsUrl", metricsURL, "deployment", svc.GetDeploymentID())
	onReady(localURL)
	select {
	case err = <-serveErrors:
	case rollback := <-svc.Sequencer.WatchRollback():
		err = config.RecordRollback(ctx, config.Service.Store, log, rollback)
	case <-ctx.Done():
	}
	log.Info("shutting down")
	svc.Sequencer.CloseWatches()
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if server.Shutdown(shutdownCtx) != nil {
		log.Warn("closing connections that are still active after the shutdown timeout")
	}
	gateway.Close(shutdownCtx)
	return err
}

// loadMCPServers reads the file config.MCPServersFile, if set, and rejects a server that has access to one of the
// daemon's secrets.
func loadMCPServers(config Config) (map[string]mcp.Server, error) {
	if config.MCPServersFile == "" {
		return nil, nil
	}
	servers, err := mcp.ReadServers(config.MCPServersFile, config.Service.Getenv)
	if err != nil {
		return nil, err
	}
	// The files in the data directory are listed too, because each may be a link to another directory.
	err = mcp.CheckIsolation(servers, []mcp.ProtectedPath{
		{Path: config.DataDir, Description: "the data directory"},
		{Path: config.GetPath(admin.LogKeyFile), Description: "the log key"},
		{Path: config.GetPath(admin.LedgerDirectory), Description: "the ledger"},
		{Path: config.MCPServersFile, Description: "the servers file"},
		{Path: config.TLSKeyPath, Description: "the TLS key"},
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.MCPServersFile, err)
	}
	return servers, nil
}
