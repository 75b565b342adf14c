package statemachine

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/zones"
	"github.com/parmana/parmana/wire"
)

// GetTool returns the catalog entry for action, or the zero Tool if there is none.
func (s *State) GetTool(action string) wire.Tool {
	if server, name, hasServerPrefix := strings.Cut(action, "."); hasServerPrefix {
		if catalog := s.findDocument(wire.KindTool, server); catalog != nil {
			return catalog.Catalog.Tools[name]
		}
	}
	return wire.Tool{}
}

// findPolicy returns the policy for action, engine.ToolDefault for a cataloged tool with no policy, or nil.
func (s *State) findPolicy(action string) *engine.Policy {
	if s.policiesByAction[action] == nil && s.GetTool(action).Effect != "" {
		return engine.ToolDefault
	}
	return s.policiesByAction[action].getPolicy()
}

// IsActionAvailable reports whether agent is granted action, and a policy or a catalog covers action.
func (s *State) IsActionAvailable(agent, action string) bool {
	return s.isActionGranted(agent, action) && (s.policiesByAction[action] != nil || s.GetTool(action).Effect != "")
}

func (s *State) isActionGranted(agent, action string) bool {
	agentDocument := s.findDocument(wire.KindAgent, agent)
	return agentDocument != nil && slices.ContainsFunc(agentDocument.Agent.Actions, func(grantedPattern string) bool { return engine.MatchPattern(grantedPattern, action) })
}

// listActions returns the sorted actions that a policy or a catalog covers.
func (s *State) listActions() []string {
	actions := slices.Collect(maps.Keys(s.policiesByAction))
	for _, catalog := range s.documents[wire.KindTool] {
		for name := range catalog.Catalog.Tools {
			actions = append(actions, wire.FormatToolAction(catalog.Name, name))
		}
	}
	slices.Sort(actions)
	return actions
}

// listCoveringGuards returns the guards whose scope covers action. The result is cached, so call it only for an
// action that has a policy or a catalog entry; otherwise an agent could grow the cache without limit.
func (s *State) listCoveringGuards(action string, effect wire.ToolEffect) (guards []*engine.Guard) {
	if len(s.documents[wire.KindGuard]) == 0 {
		return nil
	}
	if cachedGuards, isCached := s.guardsByAction.Load(action); isCached {
		return cachedGuards.([]*engine.Guard)
	}
	for _, document := range s.documents[wire.KindGuard] {
		if document.Guard.CoversAction(action, effect) {
			guards = append(guards, document.Guard)
		}
	}
	s.guardsByAction.Store(action, guards)
	return guards
}

// WithZoneOffsets returns a copy of r that uses the recorded offsets instead of the time zone database.
func (r *VerifiedRequest) WithZoneOffsets(offsets []ledger.ZoneOffset) *VerifiedRequest {
	updatedRequest := *r
	updatedRequest.offsets = offsets
	return &updatedRequest
}

// ZoneClock converts Now to local times, and records the UTC offsets that it used.
type ZoneClock struct {
	Now time.Time
	// RecordedOffsets overrides the time zone database. UsedOffsets lists the offsets that GetLocalTime has applied.
	RecordedOffsets, UsedOffsets []ledger.ZoneOffset
}

// GetLocalTime returns the wall-clock time in zone. Guard validation has already checked that zone exists.
func (c *ZoneClock) GetLocalTime(zone string) time.Time {
	isZone := func(offset ledger.ZoneOffset) bool { return offset.Zone == zone }
	usedIndex := slices.IndexFunc(c.UsedOffsets, isZone)
	if usedIndex < 0 {
		offset := ledger.ZoneOffset{Zone: zone}
		if recordedIndex := slices.IndexFunc(c.RecordedOffsets, isZone); recordedIndex >= 0 {
			offset = c.RecordedOffsets[recordedIndex]
		} else {
			offset.Seconds, _ = zones.GetOffset(zone, c.Now)
		}
		usedIndex = len(c.UsedOffsets)
		c.UsedOffsets = append(c.UsedOffsets, offset)
	}
	return c.Now.UTC().Add(time.Duration(c.UsedOffsets[usedIndex].Seconds) * time.Second)
}

func (v *View) evaluateGuards(prepared *PreparedDecision) (engine.GuardResult, []ledger.ZoneOffset) {
	clock := ZoneClock{Now: v.Now, RecordedOffsets: prepared.offsets}
	guardResult := engine.CombineGuards(prepared.guards, prepared.policy == engine.ToolDefault, clock.GetLocalTime)
	return guardResult, clock.UsedOffsets
}

// acceptsWholeRequestSignature reports whether a signature that names no signal could count at some time of day.
func (p *PreparedDecision) acceptsWholeRequestSignature() bool {
	return p.policy == engine.ToolDefault || slices.ContainsFunc(p.guards, func(g *engine.Guard) bool { return g.Effect == wire.GuardEscalate && !g.IsMonitor() })
}

// findGuardSignatures returns elements of validSignatures from distinct eligible signers, up to guard's quorum. A
// signature with open parameters does not count, because its signer did not see the values that guard matched.
func (v *View) findGuardSignatures(prepared *PreparedDecision, guard *engine.Guard, validSignatures []signature) (guardSignatures []signature) {
	for _, approvalSignature := range validSignatures {
		isCounted := slices.ContainsFunc(guardSignatures, func(otherSignature signature) bool { return otherSignature.Signer == approvalSignature.Signer })
		if len(guardSignatures) >= guard.GetQuorum() || isCounted || approvalSignature.RequestDigest == "" {
			continue
		}
		query := engine.SignerQuery{
			Person: prepared.state.findDocument(wire.KindPerson, approvalSignature.Signer).Person, Now: v.Now,
			Signals: prepared.policy.Signals, GuardCode: guard.Code, GuardRole: guard.Role, NotByNames: &prepared.notByNames,
		}
		if engine.CheckSigner(query) == nil {
			guardSignatures = append(guardSignatures, approvalSignature)
		}
	}
	return guardSignatures
}

// ExplainGuardDenial returns a sentence that names the value and the cause if response is a guard's denial that
// depends only on conditions that cannot be evaluated, and "" otherwise. The sentence is not part of the entry,
// because replay compares a guard's reason.
func (p *PreparedDecision) ExplainGuardDenial(response *wire.DecisionResponse) string {
	if response.Code != wire.CodeGuardDenied {
		return ""
	}
	var denial engine.GuardResult
	for _, guard := range p.guards {
		if slices.ContainsFunc(response.Guards, func(match wire.GuardMatch) bool { return match.Code == guard.Code }) {
			denial.Guards = append(denial.Guards, guard)
		}
	}
	return denial.GetIndeterminateCause(p.request)
}
