package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"
)

// process is a server that runs as a child of the benchmark.
type process struct {
	url     string
	command *exec.Cmd
	// startupDuration is the time from exec to the first successful health check.
	startupDuration time.Duration
}

// startProcess runs newCommand on a free loopback port, with standard error in logPath, and waits until healthPath returns 200.
func startProcess(ctx context.Context, logPath, healthPath string, newCommand func(address string) *exec.Cmd) (*process, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	log, err := os.Create(logPath)
	if err = errors.Join(err, listener.Close()); err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{url: "http://" + listener.Addr().String(), command: newCommand(listener.Addr().String())}
	p.command.Stderr = log
	startTime := time.Now()
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	for ; time.Since(startTime) < 30*time.Second && ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if isHealthy(ctx, p.url+healthPath) {
			p.startupDuration = time.Since(startTime)
			return p, nil
		}
	}
	p.stop()
	logText, _ := os.ReadFile(logPath)
	return nil, fmt.Errorf("%s did not start: %s", p.command, logText)
}

func isHealthy(ctx context.Context, url string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func (p *process) stop() {
	_ = p.command.Process.Signal(os.Interrupt)
	_ = p.command.Wait()
}
