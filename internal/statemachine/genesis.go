package statemachine

import (
	"errors"
	"fmt"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// ApplyGenesis applies entry 0, which enrolls the founders. Check the founders of a new deployment with
// ValidateFounders first.
func (t *Txn) ApplyGenesis(genesis *ledger.Genesis) (*WriteSet, error) {
	entry := ledger.Entry{Time: t.Now, Genesis: genesis}
	text, err := entry.AppendJSON(nil)
	if err != nil {
		return nil, err
	}
	rules := semantics.GetRules(genesis.SemanticsVersion)
	if rules == nil || genesis.FormatVersion != genesis.SemanticsVersion {
		return nil, ledger.NewVersionError(genesis.FormatVersion, genesis.SemanticsVersion)
	}
	t.State = newState(jsonvalue.ComputeDigest(text), 0)
	t.setVersion(t.State, rules)
	for _, founder := range genesis.Founders {
		if err := t.enrollFounder(founder); err != nil {
			return nil, fmt.Errorf("founder %s: %w", hint.QuoteText(founder.Name), err)
		}
		t.State = t.writeSet.State
	}
	if !findGovernanceRoles(t.State.ListPeople()).canGovernWithout("") {
		return nil, errors.New("a deployment requires two or more founders, because a proposal's maker and checker must differ")
	}
	return t.finishEntry(entry, nil)
}

// ValidateFounders checks the founders' documents with the current validator.
func ValidateFounders(founders []wire.Person) error {
	for _, founder := range founders {
		value, err := jsonvalue.Encode(founder)
		if err != nil {
			return err
		}
		if document, report := validator.CheckDocument(wire.KindPerson, value); document == nil {
			return fmt.Errorf("founder %s: %w", hint.QuoteText(founder.Name), &report.Errors[0])
		}
	}
	return nil
}

func (t *Txn) enrollFounder(founder wire.Person) error {
	value, err := jsonvalue.Encode(founder)
	if err != nil {
		return err
	}
	document, err := validator.ReloadWithRules(t.State.Rules, wire.KindPerson, value)
	if err != nil {
		return err
	}
	if t.State.findDocument(wire.KindPerson, founder.Name) != nil {
		return errors.New("the founder's name is a duplicate")
	}
	if err := t.checkConflicts(document); err != nil {
		return err
	}
	t.storeDocumentText(document)
	t.replaceDocument(wire.KindPerson, document.Name, document, "", "")
	return nil
}

// LoadState rebuilds the State at revision from the tables in records. It reuses the compiled documents of
// previousState, which may be nil, if they are unchanged.
func LoadState(records Records, deployment jsonvalue.Digest, revision int64, previousState *State) (*State, error) {
	view := NewRecordsView(records)
	state := newState(deployment, revision)
	var versionErr error
	view.scanRows(upgradeTable, nil, nil, func(_, rowValue []byte) error {
		version := int(ledger.DecodeInt64(rowValue[8:]))
		if rules := semantics.GetRules(version); rules != nil {
			state.addVersion(ledger.DecodeInt64(rowValue), rules)
		} else {
			versionErr = ledger.NewVersionError(version, version)
		}
		return nil
	})
	if versionErr != nil {
		return nil, versionErr
	}
	state.clockResets, _ = view.ListClockResets() // view.failure stores the error
	view.scanRows(revokedTable, nil, nil, func(id, rowValue []byte) error {
		if revokedCredential := view.decodeRecord[credential](rowValue); revokedCredential != nil {
			state.credentials[string(id)] = *revokedCredential
		}
		return nil
	})
	view.scanRows(restorePointTable, nil, nil, func(_, rowValue []byte) error {
		state.lastRestore = restorePoint{EntryIndex: ledger.DecodeInt64(rowValue), Time: time.UnixMilli(ledger.DecodeInt64(rowValue[8:]))}
		return nil
	})
	view.scanRows(documentTable, nil, nil, func(_, rowValue []byte) error {
		record := view.decodeRecord[wire.DocumentRecord](rowValue)
		if record == nil {
			return nil
		}
		if previousState != nil && previousState.Rules == state.Rules {
			if cachedDocument := previousState.findDocument(record.Kind, record.Name); cachedDocument != nil && cachedDocument.record.EntryIndex == record.EntryIndex {
				state.addDocument(cachedDocument)
				return nil
			}
		}
		document, err := validator.ReloadWithRules(state.Rules, record.Kind, view.getDocumentText(record.Digest))
		if err != nil || document.Digest != record.Digest {
			return errors.Join(fmt.Errorf("the stored %s %s is corrupt", record.Kind, record.Name), err)
		}
		state.addDocument(newActiveDocument(document, *record))
		return nil
	})
	return view.finishRead(state, nil)
}
