package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/wire"
)

// idleConnectionCount is the number of idle connections of each kind: long polls, incomplete headers and incomplete bodies.
const idleConnectionCount = 2000

func (b *benchmark) benchmarkConnections(ctx context.Context) error {
	fmt.Println("\nThroughput with many connections, relative to the preceding measurement with 64 connections")
	d, err := b.startDaemon(ctx)
	if err != nil {
		return err
	}
	defer d.destroy()
	_, err = d.agent.Submit(ctx, newClaim(defaultMemoBytes))
	pendingErr, ok := errors.AsType[*client.NotApprovedError](err)
	if !ok {
		return fmt.Errorf("a new claim was not pending: %w", err)
	}
	target, err := d.newLoadTarget(ctx, defaultMemoBytes)
	if err != nil {
		return err
	}
	var busyRatios, idleRatios, recoveryRatios []float64
	for range b.roundCount {
		var rates [4]float64
		for i, connections := range []int{64, 640, 64, 64} {
			closeConnections := func() {}
			if i == 2 {
				if closeConnections, err = d.openIdleConnections(ctx, pendingErr.Answer.Pending.ID); err != nil {
					return err
				}
			}
			m, err := b.runLoadWithRetry(ctx, target, connections, sampleDuration, 20_000*runtime.NumCPU())
			closeConnections()
			if err != nil {
				return err
			}
			rates[i] = m.computeRate()
		}
		busyRatios = append(busyRatios, rates[1]/rates[0])
		idleRatios = append(idleRatios, rates[2]/rates[0])
		recoveryRatios = append(recoveryRatios, rates[3]/rates[0])
	}
	printResult("640 busy connections: %.2f; rounds: %.2f", computeMedian(busyRatios), busyRatios)
	printResult("with %d idle connections: %.2f; rounds: %.2f", 3*idleConnectionCount, computeMedian(idleRatios), idleRatios)
	printResult("after the idle connections close: %.2f; rounds: %.2f", computeMedian(recoveryRatios), recoveryRatios)
	printResult("peak anonymous memory: %d MiB", d.peakMiB)
	return nil
}

// openIdleConnections opens the idle connections. closeConnections records the daemon's memory use, and closes them.
func (d *daemon) openIdleConnections(ctx context.Context, pendingID wire.ID) (closeConnections func(), err error) {
	var connections []net.Conn
	closeConnections = func() {
		d.peakMiB = max(d.peakMiB, d.readMemoryMiB("RssAnon"))
		for _, connection := range connections {
			_ = connection.Close()
		}
	}
	headers := " HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer " + d.token + "\r\n"
	for _, partialRequest := range []string{
		"GET /v1/pending/" + pendingID.String() + "?wait=9s" + headers + "\r\n",
		"POST /v1/decisions" + headers,
		"POST /v1/decisions" + headers + "Content-Length: 1000000\r\n\r\n" + strings.Repeat(" ", 10_000),
	} {
		for range idleConnectionCount {
			connection, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(d.url, "http://"))
			if err == nil {
				connections = append(connections, connection)
				_, err = io.WriteString(connection, partialRequest)
			}
			if err != nil {
				closeConnections()
				return nil, err
			}
		}
	}
	return closeConnections, nil
}
