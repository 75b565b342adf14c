package statemachine

import (
	"sync/atomic"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// activeDocument is an active document and its approval record. The text is stored as bytes, and a small policy is
// compiled on first use: with 10,000 compiled policies, garbage collection reduces decision throughput by 20%.
type activeDocument struct {
	// LoadedDocument has its Value and Policy fields cleared.
	validator.LoadedDocument
	record         wire.DocumentRecord
	text           []byte
	actions        []string
	compiledPolicy atomic.Pointer[engine.Policy]
}

// maxLazyPolicyBytes is the size of the largest policy that is compiled on first use, which takes about 1 ms.
const maxLazyPolicyBytes = 16 << 10

func newActiveDocument(document *validator.LoadedDocument, record wire.DocumentRecord) *activeDocument {
	d := &activeDocument{LoadedDocument: *document, record: record, text: document.Value.AppendCanonical(nil)}
	d.Value = jsonvalue.Value{}
	d.Policy = nil
	if document.Policy != nil {
		d.actions = document.Policy.Actions
		if len(d.text) > maxLazyPolicyBytes {
			d.compiledPolicy.Store(document.Policy)
		}
	}
	return d
}

func (d *activeDocument) parseValue() jsonvalue.Value {
	value, _ := jsonvalue.Parse(d.text) // text is canonical JSON
	return value
}

// getPolicy returns the compiled policy, or nil if d is nil or is not a policy.
func (d *activeDocument) getPolicy() *engine.Policy {
	if d == nil || d.Kind != wire.KindPolicy {
		return nil
	}
	if d.compiledPolicy.Load() == nil {
		reportOperation("compile a policy")
		document, err := validator.ReloadWithRules(d.Rules, d.Kind, d.parseValue())
		if err != nil {
			panic("statemachine: recompiling an active policy failed: " + err.Error())
		}
		d.compiledPolicy.CompareAndSwap(nil, document.Policy)
	}
	return d.compiledPolicy.Load()
}
