version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - modernize
    - nilerr
    - noctx
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # The import direction of docs/architecture.md. Where two prefixes match an import, the longer one applies.
    depguard:
      rules:
        foundation:
          list-mode: lax
          files:
            - "${base-path}/wire/**"
            - "${base-path}/jsonvalue/**"
            - "${base-path}/semantics/**"
            - "${base-path}/store/**"
            - "${base-path}/internal/text/**"
            - "!$test"
          deny:
            - pkg: github.com/parmana/parmana/
              desc: value types and storage import only one another
          allow:
            - github.com/parmana/parmana/internal/text
            - github.com/parmana/parmana/jsonvalue
            - github.com/parmana/parmana/store
        evaluation:
          list-mode: lax
          files:
            - "${base-path}/engine/**"
            - "${base-path}/approvals/**"
            - "!$test"
          deny:
            - pkg: github.com/parmana/parmana/
              desc: evaluation is pure, and imports only value types
          allow:
            - github.com/parmana/parmana/engine
            - github.com/parmana/parmana/internal/text
            - github.com/parmana/parmana/jsonvalue
            - github.com/parmana/parmana/semantics
            - github.com/parmana/parmana/wire
        sdk:
          list-mode: lax
          files:
            - "${base-path}/client/*.go"
            - "${base-path}/client/internal/**"
            - "!$test"
          deny:
            - pkg: github.com/parmana/parmana/
              desc: the SDK for agents has few dependencies
          allow:
            - github.com/parmana/parmana/client/internal
            - github.com/parmana/parmana/internal/outbound$
            - github.com/parmana/parmana/internal/token$
            - github.com/parmana/parmana/jsonvalue
            - github.com/parmana/parmana/wire
        statemachine:
          list-mode: lax
          files:
            - "${base-path}/internal/statemachine/**"
            - "${base-path}/internal/ledger/*.go"
            - "!$test"
          deny:
            - pkg: github.com/parmana/parmana/
              desc: the state machine is deterministic, and the auditor runs it offline
          allow:
            - github.com/parmana/parmana/approvals
            - github.com/parmana/parmana/engine
            - github.com/parmana/parmana/internal/ledger$
            - github.com/parmana/parmana/internal/text
            - github.com/parmana/parmana/internal/zones
            - github.com/parmana/parmana/jsonvalue
            - github.com/parmana/parmana/semantics
            - github.com/parmana/parmana/store$
            - github.com/parmana/parmana/validator$
            - github.com/parmana/parmana/wire
        offline:
          list-mode: lax
          files:
            - "${base-path}/validator/**"
            - "${base-path}/internal/audit/**"
            - "${base-path}/internal/backtest/**"
            - "${base-path}/internal/search/**"
            - "${base-path}/internal/render/**"
            - "${base-path}/internal/sequencer/commit/**"
            - "!$test"
          deny:
            - pkg: github.com/parmana/parmana/internal/admin
              desc: this package works without a running daemon
            - pkg: github.com/parmana/parmana/internal/authn
              desc: this package works without a running daemon
            - pkg: github.com/parmana/parmana/internal/sequencer
              desc: this package works without a running daemon
            - pkg: github.com/parmana/parmana/internal/server
              desc: this package works without a running daemon
            - pkg: github.com/parmana/parmana/internal/service
              desc: this package works without a running daemon
          allow:
            - github.com/parmana/parmana/internal/sequencer/commit
        sequencer:
          list-mode: lax
          files:
            - "${base-path}/internal/sequencer/**"
            - "!$test"
          deny:
            - pkg: github.com/parmana/parmana/internal/admin
              desc: the sequencer is below the service
            - pkg: github.com/parmana/parmana/internal/authn
              desc: the sequencer is below the service
            - pkg: github.com/parmana/parmana/internal/outbound
              desc: the sequencer is below the service
            - pkg: github.com/parmana/parmana/internal/server
              desc: the sequencer is below the service
            - pkg: github.com/parmana/parmana/internal/service
              desc: the sequencer is below the service
        service:
          list-mode: lax
          files:
            - "${base-path}/internal/service/**"
            - "${base-path}/internal/authn/**"
            - "${base-path}/internal/membership/**"
            - "${base-path}/internal/token/**"
            - "${base-path}/internal/outbound/**"
            - "!$test"
          deny:
            - pkg: github.com/parmana/parmana/internal/admin
              desc: frontends call the service, never the reverse
            - pkg: github.com/parmana/parmana/internal/cli
              desc: frontends call the service, never the reverse
            - pkg: github.com/parmana/parmana/internal/server
              desc: frontends call the service, never the reverse
    errcheck:
      # Cleanups whose failure changes nothing. Files that are written have Close checked by hand.
      exclude-functions:
        - (*go.etcd.io/bbolt.Tx).Rollback
        - golang.org/x/term.Restore
    exhaustive:
      # A default case does not satisfy the linter. These types are open sets, and Undecided occurs only in backtests.
      ignore-types: 'jsonvalue\.Code$|syntax\.Op$|jsontext\.Kind$'
      ignore-constants: 'wire\.Undecided$'
    testifylint:
      disable: [require-error]
  exclusions:
    presets: [std-error-handling]
    rules:
      # FoldName and FoldCase keep their verb, as the vocabulary rule requires.
      - path: internal/text/fold/
        linters: [revive]
        text: stutters
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
