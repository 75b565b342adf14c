package statemachine

import (
	"maps"
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// A person revokes their own keys with no checker, so an attacker with one key can revoke the others. To keep
// governance possible, such a revocation is provisional. The revoked key is invalid immediately, but while no
// maker and different checker exist without its owner, it is a recovery key with two permissions: to revoke the owner's
// other keys, and to make or check a proposal that changes only the owner's keys. An approved new key makes the
// revocations final.

// GetRecoveryKeyOwner returns the owner of key if key is a recovery key now, and otherwise nil.
func (s *State) GetRecoveryKeyOwner(key string) *wire.Person {
	enrolledCredential := s.credentials[key]
	if !enrolledCredential.IsProvisional || findGovernanceRoles(s.ListPeople()).canGovernWithout(enrolledCredential.Owner) {
		return nil
	}
	return s.findDocument(wire.KindPerson, enrolledCredential.Owner).Person
}

// isRecoveryChange reports whether key is a recovery key of the person signer, and change replaces that
// person's document. checkKeysOnly must then accept the document.
func (s *State) isRecoveryChange(signer, key string, change wire.Change) bool {
	keyOwner := s.GetRecoveryKeyOwner(key)
	return keyOwner != nil && keyOwner.Name == signer && change.Kind == wire.KindPerson && change.Name == signer && change.Digest != ""
}

// isRecoveryStatement reports whether statement is signed by a recovery key and is within that key's permissions.
func (s *State) isRecoveryStatement(statement *approvals.Signed) bool {
	if statement.Type == approvals.TypeKeyRevocation {
		keyOwner := s.GetRecoveryKeyOwner(statement.KeyFingerprint)
		return keyOwner != nil && keyOwner.Name == statement.Signer
	}
	isChange := statement.Type == approvals.TypeProposal || statement.Type == approvals.TypeStepUp
	return isChange && s.isRecoveryChange(statement.Signer, statement.KeyFingerprint, statement.GetChange())
}

// checkKeysOnly restricts document if one of signingKeys is revoked: document must add a key, and must otherwise
// equal the person's active document.
func (s *State) checkKeysOnly(document *validator.LoadedDocument, signingKeys ...string) error {
	if !slices.ContainsFunc(signingKeys, func(key string) bool { return s.credentials[key].IsRevoked }) {
		return nil
	}
	activePerson := *s.findDocument(wire.KindPerson, document.Name).Person
	proposedPerson := *document.Person
	activeKeys := approvals.ComputeFingerprints(activePerson.Keys)
	addsKey := slices.ContainsFunc(approvals.ComputeFingerprints(proposedPerson.Keys), func(key string) bool { return !slices.Contains(activeKeys, key) })
	activePerson.Keys = nil
	proposedPerson.Keys = nil
	activeValue, err := jsonvalue.Encode(activePerson)
	if err != nil {
		return err
	}
	proposedValue, err := jsonvalue.Encode(proposedPerson)
	if err == nil && (!addsKey || !activeValue.Equal(proposedValue)) {
		return wire.Problemf(wire.CodeNotAuthorized, "a revoked key can only sign a proposal that enrolls a new key for %s and changes only their keys", document.Name)
	}
	return err
}

func (t *Txn) setProvisional(nextState *State, key string, isProvisional bool) {
	enrolledCredential := nextState.credentials[key]
	enrolledCredential.IsProvisional = isProvisional
	nextState.credentials[key] = enrolledCredential
	t.putRow(revokedTable, []byte(key), t.encodeRecord(enrolledCredential))
}

// listProvisionalKeys returns the fingerprints of the person's keys whose revocation is not final, sorted.
func (s *State) listProvisionalKeys(name string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.credentials)), func(key string) bool {
		return !s.credentials[key].IsProvisional || s.credentials[key].Owner != name
	})
}

// finalizeRevocations runs after an approved proposal about the person name. signedDocument is the proposed document, or
// nil for a retirement. Their recovery keys are disabled if the proposal retired them or added a key, whose
// fingerprint the other signer has confirmed. Any other change has no effect, because an attacker could otherwise
// disable the recovery keys with a harmless proposal. A key listed in signedDocument was revoked after the proposal was
// made, so its revocation is unapproved and stays provisional.
func (t *Txn) finalizeRevocations(name string, signedDocument *validator.LoadedDocument) {
	var listedKeys []string
	if signedDocument != nil {
		listedKeys = listCredentialIDs(signedDocument)
		if !slices.ContainsFunc(listedKeys, func(key string) bool { return !t.State.isKeyOwner(name, key) }) {
			return
		}
	}
	for _, key := range t.writeSet.State.listProvisionalKeys(name) {
		if !slices.Contains(listedKeys, key) {
			t.setProvisional(t.writeSet.State, key, false)
		}
	}
}

// migrateRevocations makes earlier self-revocations provisional, but only in a deployment that they have
// left with no maker and checker. Everywhere else they stay final, as they were when they were signed.
func (t *Txn) migrateRevocations(nextState *State) {
	if findGovernanceRoles(nextState.ListPeople()).canGovernWithout("") {
		return
	}
	for _, record := range nextState.ListDocuments(wire.KindPerson) {
		if len(record.PreviousDigests) == 0 {
			continue
		}
		for _, line := range t.getDocumentText(record.PreviousDigests[0]).Get("keys").Items() {
			if key := approvals.ComputeFingerprints([]string{line.Text()})[0]; nextState.credentials[key].IsRevoked {
				t.setProvisional(nextState, key, true)
			}
		}
	}
}
