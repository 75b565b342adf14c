package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/parmana/parmana/internal/testutil/pgtest"
)

func (b *benchmark) benchmarkPostgres(ctx context.Context) error {
	// /var/tmp is on a disk, and the server's unprivileged user can access it.
	c, err := pgtest.Start(ctx, "/var/tmp")
	if err != nil {
		return err
	}
	defer func() {
		b.postgresDSN = ""
		_ = c.Remove()
	}()
	b.postgresDSN = c.DSN
	fmt.Println("\nSigned, logged decisions on PostgreSQL, which has default settings and shares the cores")
	if err := b.compareSignedDecisions(ctx); err != nil {
		return err
	}
	for _, part := range []func(context.Context) error{b.benchmarkThreeDaemons, b.benchmarkInbox, b.benchmarkCapacity} {
		if err := part(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *benchmark) benchmarkThreeDaemons(ctx context.Context) error {
	d, err := b.startDaemon(ctx)
	if err != nil {
		return err
	}
	defer d.destroy()
	target, err := d.newLoadTarget(ctx, defaultMemoBytes)
	if err != nil {
		return err
	}
	for range 2 {
		peer := *d
		if err := peer.startServer(ctx); err != nil {
			return err
		}
		defer peer.stop()
		target.urls = append(target.urls, peer.url+"/v1/decisions")
	}
	m, err := b.measureLoad(ctx, target, 63)
	if err == nil {
		printRow("3 daemons, 63 connections", "Parmana", m)
	}
	return err
}

// benchmarkCapacity measures throughput, export speed and storage size with a prefilled ledger.
func (b *benchmark) benchmarkCapacity(ctx context.Context) error {
	d, err := b.startDaemon(ctx)
	if err != nil {
		return err
	}
	defer d.destroy()
	if err := b.fillLedger(ctx, d, b.entryCount/5); err != nil {
		return err
	}
	fmt.Printf("\nWith %d decisions in the ledger\n", b.entryCount/5)
	for _, connectionCount := range []int{8, 64, 640} {
		m, err := b.measureDaemon(ctx, d, connectionCount, defaultMemoBytes)
		if err != nil {
			return err
		}
		printRow(fmt.Sprint(connectionCount, " connections"), "Parmana", m)
	}
	startTime := time.Now()
	entryCount, err := d.maker.ExportLedger(ctx, io.Discard, nil)
	if err != nil {
		return err
	}
	elapsed := time.Since(startTime)
	conn, err := pgx.Connect(ctx, d.postgresDSN)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var size int64
	err = conn.QueryRow(ctx, "SELECT pg_total_relation_size('parmana_rows')").Scan(&size)
	fmt.Printf("  export: %.0f entries per second; database size: %d bytes per entry\n", float64(entryCount)/elapsed.Seconds(), size/entryCount)
	return err
}
