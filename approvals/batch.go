package approvals

import (
	"errors"
	"fmt"
	"time"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Limits on a batch, which is the only statement type that may exceed MaxStatementBytes.
const (
	MaxBatchItems = 200
	MaxBatchBytes = 160 << 10
)

// BatchItem contains the per-request fields of one approval in a batch.
type BatchItem struct {
	Nonce         wire.ID          `json:"nonce"`
	ExpiresAt     time.Time        `json:"expiresAt"`
	Agent         string           `json:"agent"`
	Action        string           `json:"action"`
	RequestDigest jsonvalue.Digest `json:"request"`
	Signal        string           `json:"signal,omitzero"`
	ResourceID    string           `json:"resourceId,omitzero"`
	Value         jsonvalue.Value  `json:"value,omitzero"`
}

// ToBatchItem converts the approval s to a batch item.
func (s *Statement) ToBatchItem() BatchItem {
	return BatchItem{
		Nonce:         s.Nonce,
		ExpiresAt:     s.ExpiresAt,
		Agent:         s.Agent,
		Action:        s.Action,
		RequestDigest: s.RequestDigest,
		Signal:        s.Signal,
		ResourceID:    s.ResourceID,
		Value:         s.Value,
	}
}

// SplitBatch returns each item of a batch as a standalone approval. For any other statement type, it returns only
// s.
func (s *Signed) SplitBatch() []*Signed {
	if s.Type != TypeBatch {
		return []*Signed{s}
	}
	approvals := make([]*Signed, len(s.Items))
	for i, item := range s.Items {
		approval := *s
		approval.Type = TypeApproval
		approval.Items = nil
		approval.Nonce = item.Nonce
		approval.ExpiresAt = item.ExpiresAt
		approval.Agent = item.Agent
		approval.Action = item.Action
		approval.RequestDigest = item.RequestDigest
		approval.Signal = item.Signal
		approval.ResourceID = item.ResourceID
		approval.Value = item.Value
		approvals[i] = &approval
	}
	return approvals
}

func checkItems(items []BatchItem) error {
	if len(items) == 0 || len(items) > MaxBatchItems {
		return fmt.Errorf("a batch must have 1 to %d items; sign fewer requests per batch", MaxBatchItems)
	}
	usedNonces := map[wire.ID]bool{{}: true}
	for _, item := range items {
		if usedNonces[item.Nonce] {
			return errors.New("each item of a batch requires a unique nonce, which is the id of its pending request")
		}
		usedNonces[item.Nonce] = true
	}
	return nil
}
