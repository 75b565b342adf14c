// Package metrics exports the daemon's Prometheus metrics. They contain counts and durations, and never a request's contents.
package metrics

import (
	"errors"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/parmana/parmana/internal/outbound/webhook"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/wire"
)

// Metrics implements service.Metrics with Prometheus counters and histograms.
type Metrics struct {
	registry            *prometheus.Registry
	decisionCounter     *prometheus.CounterVec
	rejectionCounter    *prometheus.CounterVec
	failedCommitCounter prometheus.Counter
	decisionDuration    prometheus.Histogram
	commitDuration      prometheus.Histogram
	batchSize           prometheus.Histogram
}

// New returns a Metrics with its own registry.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	durationBuckets := prometheus.ExponentialBuckets(0.0005, 2, 15)
	return &Metrics{
		registry:            registry,
		decisionCounter:     factory.NewCounterVec(prometheus.CounterOpts{Name: "parmana_decisions_total", Help: "Number of decisions returned."}, []string{"outcome", "code"}),
		rejectionCounter:    factory.NewCounterVec(prometheus.CounterOpts{Name: "parmana_turned_away_total", Help: "Number of requests from enrolled agents that were rejected without a decision."}, []string{"code"}),
		failedCommitCounter: factory.NewCounter(prometheus.CounterOpts{Name: "parmana_commit_failures_total", Help: "Number of commits that failed, or whose outcome is unknown."}),
		decisionDuration:    factory.NewHistogram(prometheus.HistogramOpts{Name: "parmana_decision_duration_seconds", Help: "Time from parsing a request to committing its decision.", Buckets: durationBuckets}),
		commitDuration:      factory.NewHistogram(prometheus.HistogramOpts{Name: "parmana_commit_duration_seconds", Help: "Time from requesting the write lock to a durable commit.", Buckets: durationBuckets}),
		batchSize:           factory.NewHistogram(prometheus.HistogramOpts{Name: "parmana_commit_batch_size", Help: "Number of decisions and statements per commit.", Buckets: prometheus.ExponentialBuckets(1, 2, 10)}),
	}
}

// ObserveDecision implements service.Metrics.
func (m *Metrics) ObserveDecision(response *wire.DecisionResponse, duration time.Duration) {
	m.decisionCounter.WithLabelValues(string(response.Outcome), string(response.Code)).Inc()
	m.decisionDuration.Observe(duration.Seconds())
}

// ObserveRejection implements service.Metrics.
func (m *Metrics) ObserveRejection(err error) {
	if problem, ok := errors.AsType[*wire.Problem](err); ok {
		m.rejectionCounter.WithLabelValues(string(problem.Code)).Inc()
	}
}

// ObserveCommit implements service.Metrics.
func (m *Metrics) ObserveCommit(jobCount int, duration time.Duration, err error) {
	if err != nil {
		m.failedCommitCounter.Inc()
		return
	}
	m.batchSize.Observe(float64(jobCount))
	m.commitDuration.Observe(duration.Seconds())
}

// NewHandler returns the handler for /metrics, which serves the metrics of m and gauges read from svc and webhooks.
func (m *Metrics) NewHandler(svc *service.Service, webhooks *webhook.Dispatcher) http.Handler {
	m.registry.MustRegister(gaugeCollector{service: svc, webhooks: webhooks})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return mux
}
