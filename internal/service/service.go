// Package service contains the daemon's use cases, one type for each group of them. Frontends authenticate a
// caller through package authn and call these types, which authorize the caller, gather inputs, and submit
// entries to the sequencer.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/membership"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/outbound/llm"
	"github.com/parmana/parmana/internal/outbound/source"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/token"
	"github.com/parmana/parmana/internal/token/issuer"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// Config contains a Service's settings and dependencies.
type Config struct {
	Store store.Store
	// IsShared is true if other daemons may serve Store.
	IsShared bool
	// LoadKeys reads the log's keyring. It is called at the start and after each rotation.
	LoadKeys func() (ledger.Keyring, error)
	// Model evaluates playbook conditions and reviews drafts.
	Model   llm.Config
	Metrics Metrics
	Log     *slog.Logger
	Clock   func() time.Time
	// PublicURL is the prefix of the links in responses.
	PublicURL string
	// MinFreeBytes is the free disk space below which decisions stop. The rest is reserved for governance.
	MinFreeBytes uint64
	// DenialQuota is how many bytes of ledger an agent may write in a UTC day with decisions that are not permits.
	DenialQuota int64
	// AllowQuota is how many bytes of ledger an agent may write in a UTC day with calls that a guard allows.
	AllowQuota int64
	// Getenv reads the secrets that documents name.
	Getenv func(name string) string
	// Warnings returns further warnings for the status.
	Warnings func(*statemachine.State) []string
}

// NewDefaultConfig returns the default settings.
func NewDefaultConfig(log *slog.Logger) Config {
	return Config{Log: log, Clock: time.Now, Getenv: os.Getenv, MinFreeBytes: 128 << 20, DenialQuota: 256 << 20, AllowQuota: 4 << 30}
}

// Service wires the use cases of one daemon together. All of them are safe for concurrent use.
type Service struct {
	Authn     *authn.Authenticator
	Sequencer *sequencer.Sequencer
	Members   *membership.Group
	Memory    *memory.Budget
	Links     Links

	Decisions     *Decisions
	Results       *Results
	Statements    *Statements
	Inbox         *Inbox
	Governance    *Governance
	Conversations *Conversations
	AuditLog      *AuditLog
	Backtests     *Backtests

	config     Config
	issuer     *issuer.Issuer
	errorLimit rate.Sometimes
}

// Open loads the ledger, upgrades it if its version is old, and starts the writer.
func Open(ctx context.Context, config Config) (*Service, error) {
	config.Model.APIKey = strings.TrimSpace(config.Getenv(llm.KeyVariable))
	model, err := llm.New(config.Model)
	if err != nil {
		return nil, err
	}
	s := &Service{Links: Links{config.PublicURL}, config: config, issuer: issuer.New(config.LoadKeys), errorLimit: rate.Sometimes{Interval: time.Second}}
	s.Sequencer, err = sequencer.Open(ctx, sequencer.Config{
		Store: config.Store, IsShared: config.IsShared, Clock: config.Clock, MinFreeBytes: config.MinFreeBytes,
		GetSigner: s.issuer.GetSigner, AdmitEntry: dailyQuotas{denialBytes: config.DenialQuota, allowBytes: config.AllowQuota}.chargeEntry,
		ObserveCommit: config.Metrics.ObserveCommit, LogError: s.LogError,
	})
	if err != nil {
		return nil, err
	}
	if err = s.upgradeLedger(); err == nil {
		s.Members, err = membership.Join(ctx, membership.Config{
			Store: config.Store, IsShared: config.IsShared, LogError: s.LogError,
			ListWarnings: func() []string { return config.Warnings(s.Sequencer.GetSnapshot()) },
		})
	}
	if err != nil {
		s.Sequencer.Close()
		return nil, err
	}
	s.Members.StartTask(sequencer.FollowInterval, s.Sequencer.NewFollower())
	s.createUseCases(model)
	return s, nil
}

func (s *Service) createUseCases(model *llm.Client) {
	config := s.config
	s.Authn = authn.New(authn.Config{Sequencer: s.Sequencer, Issuer: s.issuer, Store: config.Store, Clock: config.Clock, ObserveRejection: config.Metrics.ObserveRejection})
	s.Memory = memory.NewBudget(config.Metrics.ObserveRejection)
	locks := new(requestLocks)
	leases := signingLeases{store: config.Store, isShared: config.IsShared, clock: config.Clock}
	s.Decisions = &Decisions{
		sequencer: s.Sequencer, locks: locks, leases: leases, issuer: s.issuer, links: s.Links, metrics: config.Metrics, clock: config.Clock,
		sources: &source.Fetcher{Clock: config.Clock, Getenv: config.Getenv, Log: config.Log},
	}
	s.Results = &Results{sequencer: s.Sequencer, slots: &s.Decisions.slots, clock: config.Clock, logger: config.Log}
	s.Statements = &Statements{sequencer: s.Sequencer, locks: locks, leases: leases, logger: config.Log}
	s.Inbox = &Inbox{sequencer: s.Sequencer, authenticator: s.Authn, decisions: s.Decisions, links: s.Links, clock: config.Clock}
	s.Governance = &Governance{sequencer: s.Sequencer, members: s.Members}
	s.Conversations = &Conversations{sequencer: s.Sequencer, model: model, logError: s.LogError}
	s.AuditLog = &AuditLog{sequencer: s.Sequencer, index: search.StartIndex(config.Store, config.Log)}
	s.Backtests = &Backtests{sequencer: s.Sequencer, semaphore: make(chan struct{}, 1)}
}

// upgradeLedger appends the upgrade entries that the ledger needs.
func (s *Service) upgradeLedger() error {
	for {
		upgrade := s.Sequencer.GetSnapshot().GetNextUpgrade()
		if upgrade == nil {
			return nil
		}
		s.config.Log.Warn("upgrading the ledger; older daemons cannot open it afterwards", "format", upgrade.FormatVersion, "semantics", upgrade.SemanticsVersion)
		_, err := s.Sequencer.Submit(&sequencer.Job{Apply: func(txn *statemachine.Txn) (*statemachine.WriteSet, error) { return txn.ApplyUpgrade(upgrade) }})
		// An upgrade is out of order if another daemon appended it first. The writer has then loaded the new state.
		if err != nil && !errors.Is(err, statemachine.ErrUpgradeOutOfOrder) {
			return fmt.Errorf("upgrading the ledger to format %d: %w", upgrade.FormatVersion, err)
		}
	}
}

// Close commits the queued jobs and stops all background work. It leaves the store open.
func (s *Service) Close() {
	s.AuditLog.index.Close()
	s.Sequencer.Close()
	s.Members.Leave()
}

// GetDeploymentID returns the digest of entry 0.
func (s *Service) GetDeploymentID() jsonvalue.Digest { return s.Sequencer.GetSnapshot().Deployment }

// Now returns the time by the daemon's clock.
func (s *Service) Now() time.Time { return s.config.Clock() }

// LogError logs a failure whose cause no caller receives. It logs at most one a second, so that an outage
// does not flood the log.
func (s *Service) LogError(message string, err error) {
	s.errorLimit.Do(func() { s.config.Log.Error(message, "error", err) })
}

const readinessTimeout = 2 * time.Second

// CheckReady returns an error if the daemon cannot make a decision now.
func (s *Service) CheckReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readinessTimeout)
	defer cancel()
	err := s.Sequencer.Query(ctx, func(view *statemachine.View, log *ledger.Log) error {
		_, err := s.issuer.GetSigner(log)
		return cmp.Or(err, view.CheckClock())
	})
	return cmp.Or(err, s.Members.CheckHeartbeat(), s.Sequencer.CheckFreeSpace())
}

// ListTokenKeys returns the public keys that executors verify tokens with.
func (s *Service) ListTokenKeys(ctx context.Context) token.KeySet {
	// CheckReady reloads the keys if another daemon has rotated them. If the store is unavailable, the cached keys are returned.
	_ = s.CheckReady(ctx)
	return s.issuer.ListPublicKeys(s.Now(), s.Sequencer.GetSnapshot().GetRestoreIndex())
}

// Links builds the URLs of console pages.
type Links struct{ publicURL string }

// BuildURL returns the URL of the page for id in a section of the console.
func (l Links) BuildURL(section, id string) string { return l.publicURL + "/" + section + "/" + id }

func (l Links) buildRequestURL(id wire.ID) string { return l.BuildURL("requests", id.String()) }
