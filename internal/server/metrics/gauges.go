package metrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/outbound/webhook"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
)

const collectTimeout = 3 * time.Second

var (
	readyDesc         = prometheus.NewDesc("parmana_ready", "1 if the daemon is ready to decide requests, otherwise 0.", nil, nil)
	entriesDesc       = prometheus.NewDesc("parmana_ledger_entries", "Number of entries in the ledger.", nil, nil)
	pendingDesc       = prometheus.NewDesc("parmana_pending_requests", "Number of pending requests that are neither consumed nor expired.", nil, nil)
	oldestPendingDesc = prometheus.NewDesc("parmana_oldest_pending_age_seconds", "Age of the oldest pending request, or 0 if there is none.", nil, nil)
	memoryDesc        = prometheus.NewDesc("parmana_request_memory_bytes", "Estimated memory that is reserved for the requests in progress.", []string{"client"}, nil)
	webhookLagDesc    = prometheus.NewDesc("parmana_webhook_lag_seconds", "Age of the oldest entry that the webhook has not processed, or 0 if there is none.", []string{"webhook"}, nil)
)

// gaugeCollector reads its values from the store on each scrape.
type gaugeCollector struct {
	service  *service.Service
	webhooks *webhook.Dispatcher
}

func (gaugeCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{readyDesc, entriesDesc, pendingDesc, oldestPendingDesc, memoryDesc, webhookLagDesc} {
		out <- desc
	}
}

// Collect omits each gauge that it cannot read, so that an outage is not reported as zero pending requests.
func (g gaugeCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), collectTimeout)
	defer cancel()
	emitGauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for kind, byteCount := range g.service.Memory.GetUsage() {
		emitGauge(memoryDesc, float64(byteCount), kind.String())
	}
	cursors := g.webhooks.GetCursors()
	err := g.service.Sequencer.Query(ctx, func(view *statemachine.View, _ *ledger.Log) error {
		emitAge := func(desc *prometheus.Desc, entryIndex int64, labels ...string) (err error) {
			entryTime := view.Now
			if entryIndex < view.Index {
				entryTime, err = view.GetEntryTime(entryIndex)
			}
			if err == nil {
				emitGauge(desc, view.Now.Sub(entryTime).Seconds(), labels...)
			}
			return err
		}
		openRequests, err := view.ListOpenRequests("*")
		if err != nil {
			return err
		}
		emitGauge(entriesDesc, float64(view.Index))
		emitGauge(pendingDesc, float64(len(openRequests)))
		oldestIndex := view.Index
		if len(openRequests) > 0 {
			oldestIndex = openRequests[0].EntryIndex
		}
		err = emitAge(oldestPendingDesc, oldestIndex)
		for name, nextIndex := range cursors {
			err = errors.Join(err, emitAge(webhookLagDesc, nextIndex, name))
		}
		return err
	})
	if err == nil && g.service.CheckReady(ctx) == nil {
		emitGauge(readyDesc, 1)
	} else {
		emitGauge(readyDesc, 0)
	}
}
