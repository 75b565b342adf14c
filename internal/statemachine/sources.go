package statemachine

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// maxSourceLatency is the time allowed between a source request and the decision, in addition to the signal's
// maximum age.
const maxSourceLatency = 15 * time.Second

// SourceRequest is one call to a source. Signals with the same source and URL share one call.
type SourceRequest struct {
	Source *validator.LoadedDocument
	URL    string
	MaxAge time.Duration
}

// WithSourceResponses returns a copy of r with the source responses sourceResponses.
func (r *VerifiedRequest) WithSourceResponses(sourceResponses []wire.SourceResponse) *VerifiedRequest {
	updatedRequest := *r
	updatedRequest.sourceResponses = sourceResponses
	return &updatedRequest
}

// HasSourceSignals reports whether the policy for action has signals that sources supply.
func (s *State) HasSourceSignals(action string) bool {
	return s.policiesByAction[action] != nil && len(s.policiesByAction[action].getPolicy().SourcedSignals) > 0
}

// ListSourceRequests returns the source calls that must complete before prepared is applied. It returns none if a
// cheaper check already denies the request.
func (v *View) ListSourceRequests(prepared *PreparedDecision) ([]SourceRequest, error) {
	pending, consumption := v.findEarlierRequest(prepared)
	if _, denial := v.collectSignatures(prepared, pending); consumption != nil || denial != nil {
		return v.finishRead[[]SourceRequest](nil, nil)
	}
	if guardResult, _ := v.evaluateGuards(prepared); guardResult.Effect == wire.GuardDeny {
		return v.finishRead[[]SourceRequest](nil, nil)
	}
	return v.finishRead(prepared.sourceRequests, nil)
}

// readSources returns the request with its source signals. It sets p.sourceFailure if a signal has no valid
// response.
func (p *PreparedDecision) readSources() engine.Input {
	if !p.policy.RequiresSources(p.request) {
		return engine.Input{Request: p.request}
	}
	var signals []jsonvalue.Member
	for i := range p.policy.SourcedSignals {
		signal := &p.policy.SourcedSignals[i]
		response, err := p.resolveSourceResponse(signal)
		if err != nil {
			if p.sourceFailure == nil {
				p.sourceFailure = &engine.Result{Code: wire.CodeSourceUnavailable, Reason: fmt.Sprintf("The source %s did not supply the signal %s: %v.", signal.Source, signal.Fact, err)}
			}
		} else if value := response.Claims.Get(signal.Claim); value.IsPresent() {
			signals = append(signals, jsonvalue.NewMember(signal.Fact, value))
			p.sourcedSignals = append(p.sourcedSignals, wire.SourcedSignal{Fact: signal.Fact, Source: signal.Source, Value: value, RequestedAt: response.RequestedAt})
		}
	}
	return engine.Input{Request: p.request, SourceValues: jsonvalue.Object(signals...)}
}

func (p *PreparedDecision) resolveSourceResponse(signal *engine.SourcedSignal) (*wire.SourceResponse, error) {
	source := p.state.GetLoadedDocument(wire.KindSource, signal.Source)
	if source == nil {
		return nil, errors.New("no active source has that name")
	}
	sourceURL, err := signal.BuildURL(engine.Template(source.Source.URL), p.request)
	if err != nil {
		return nil, err
	}
	sourceRequest := SourceRequest{Source: source, URL: sourceURL, MaxAge: time.Duration(signal.MaxAgeSeconds) * time.Second}
	if duplicateIndex := slices.IndexFunc(p.sourceRequests, func(q SourceRequest) bool { return q.Source.Name == source.Name && q.URL == sourceURL }); duplicateIndex < 0 {
		p.sourceRequests = append(p.sourceRequests, sourceRequest)
	} else {
		p.sourceRequests[duplicateIndex].MaxAge = min(p.sourceRequests[duplicateIndex].MaxAge, sourceRequest.MaxAge)
	}
	response := sourceRequest.findResponse(p.sourceResponses)
	if response == nil {
		return nil, errors.New("the source was not queried, because the rules changed during the request; send the request again")
	}
	return response, VerifySourceResponse(source.Source, response)
}

func (r SourceRequest) findResponse(sourceResponses []wire.SourceResponse) *wire.SourceResponse {
	if responseIndex := slices.IndexFunc(sourceResponses, func(a wire.SourceResponse) bool { return a.Source == r.Source.Name && a.URL == r.URL }); responseIndex >= 0 {
		return &sourceResponses[responseIndex]
	}
	return nil
}

// VerifySourceResponse returns an error if response is a failure or, when source has a public key, is not signed
// by that key.
func VerifySourceResponse(source *wire.Source, response *wire.SourceResponse) error {
	if response.Failure != "" {
		return errors.New(response.Failure)
	}
	if source.PublicKey == nil {
		return nil
	}
	if !ed25519.Verify(source.PublicKey, wire.BuildSignedMessage(response.FormatRequestLine(), []byte(response.Body)), response.Signature) {
		return errors.New("the source's response is not signed by its key for this request")
	}
	if claims, err := source.ExtractClaims([]byte(response.Body)); err != nil || !claims.Equal(response.Claims) {
		return errors.New("the recorded claims differ from the source's signed response")
	}
	return nil
}

// checkSourceAge returns a denial if a source response of prepared is older than the policy allows.
func (v *View) checkSourceAge(prepared *PreparedDecision) *engine.Result {
	for _, sourceRequest := range prepared.sourceRequests {
		if response := sourceRequest.findResponse(prepared.sourceResponses); response != nil {
			if age := v.Now.Sub(response.RequestedAt); age > sourceRequest.MaxAge+maxSourceLatency || age < -approvals.MaxClockSkew {
				return &engine.Result{Code: wire.CodeSourceUnavailable, Reason: fmt.Sprintf("The response of the source %s is out of date. Send the request again.", response.Source)}
			}
		}
	}
	return nil
}

// Equal reports whether r and otherRequest have the same source document, URL and maximum age.
func (r SourceRequest) Equal(otherRequest SourceRequest) bool {
	return r.Source.Digest == otherRequest.Source.Digest && r.URL == otherRequest.URL && r.MaxAge == otherRequest.MaxAge
}
