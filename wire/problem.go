package wire

import (
	"fmt"
	"net/http"

	"github.com/parmana/parmana/jsonvalue"
)

// Codes of decisions.
const (
	CodeApproved          jsonvalue.Code = "approved"
	CodeAllowed           jsonvalue.Code = "allowed"
	CodeGuardDenied       jsonvalue.Code = "guard_denied"
	CodeApprovalRequired  jsonvalue.Code = "approval_required"
	CodeApprovalUsed      jsonvalue.Code = "approval_used"
	CodeApprovalDeclined  jsonvalue.Code = "approval_declined"
	CodeActionNotGranted  jsonvalue.Code = "action_not_granted"
	CodeFrozen            jsonvalue.Code = "frozen"
	CodeNoPolicy          jsonvalue.Code = "no_policy"
	CodeSignalType        jsonvalue.Code = "signal_type"
	CodeSignalMismatch    jsonvalue.Code = "signal_mismatch"
	CodeSignalMissing     jsonvalue.Code = "signal_missing"
	CodeAmbiguousValue    jsonvalue.Code = "ambiguous_value"
	CodeEvaluationLimit   jsonvalue.Code = "evaluation_limit"
	CodeAmbiguousKey      jsonvalue.Code = "ambiguous_key"
	CodeApprovalInvalid   jsonvalue.Code = "approval_invalid"
	CodeApprovalMismatch  jsonvalue.Code = "approval_mismatch"
	CodeApprovalExpired   jsonvalue.Code = "approval_expired"
	CodeRuleRejected      jsonvalue.Code = "rule_rejected"
	CodeSourceUnavailable jsonvalue.Code = "source_unavailable"
	CodeBudgetExceeded    jsonvalue.Code = "budget_exceeded"
	CodeCurrencyMismatch  jsonvalue.Code = "currency_mismatch"
	CodeVoided            jsonvalue.Code = "voided"
	CodeSessionRequired   jsonvalue.Code = "session_required"
	CodeNoRuleMatched     jsonvalue.Code = "no_rule_matched"
)

// Error codes. With these codes, no decision is made and no entry is recorded.
const (
	CodeTooLarge         jsonvalue.Code = "too_large"
	CodeUnauthenticated  jsonvalue.Code = "unauthenticated"
	CodeNotAuthorized    jsonvalue.Code = "not_entitled"
	CodeNotFound         jsonvalue.Code = "not_found"
	CodeMethodNotAllowed jsonvalue.Code = "method_not_allowed"
	CodeStatementInvalid jsonvalue.Code = "statement_invalid"
	CodeStatementExpired jsonvalue.Code = "statement_expired"
	CodeStatementUsed    jsonvalue.Code = "statement_used"
	CodeSelfCheck        jsonvalue.Code = "self_check"
	CodeDocumentInvalid  jsonvalue.Code = "document_invalid"
	CodeChangeRejected   jsonvalue.Code = "change_refused"
	CodeProposalClosed   jsonvalue.Code = "proposal_closed"
	CodeProposalStale    jsonvalue.Code = "proposal_stale"
	CodeRequestClosed    jsonvalue.Code = "request_closed"
	CodeRequestDenied    jsonvalue.Code = "request_refused"
	CodeAlreadySigned    jsonvalue.Code = "already_signed"
	CodeResultRejected   jsonvalue.Code = "result_refused"
	CodeSessionConflict  jsonvalue.Code = "session_conflict"
	CodeRateLimited      jsonvalue.Code = "rate_limited"
	CodeTooManyPending   jsonvalue.Code = "too_many_pending"
	CodeDenialQuota      jsonvalue.Code = "refusal_quota"
	CodeAllowQuota       jsonvalue.Code = "allow_quota"
	CodeDiskLow          jsonvalue.Code = "disk_low"
	CodeClockSkew        jsonvalue.Code = "clock_wrong"
	CodeUnavailable      jsonvalue.Code = "unavailable"
)

func getHTTPStatus(code jsonvalue.Code) int {
	switch code {
	case jsonvalue.CodeInvalidJSON, jsonvalue.CodeDuplicateKey, jsonvalue.CodeUnknownField, jsonvalue.CodeInvalidField, jsonvalue.CodeLimitExceeded:
		return http.StatusBadRequest
	case CodeUnauthenticated:
		return http.StatusUnauthorized
	case CodeNotFound:
		return http.StatusNotFound
	case CodeMethodNotAllowed:
		return http.StatusMethodNotAllowed
	case CodeStatementUsed, CodeChangeRejected, CodeProposalClosed, CodeProposalStale, CodeRequestClosed,
		CodeRequestDenied, CodeAlreadySigned, CodeResultRejected, CodeSessionConflict:
		return http.StatusConflict
	case CodeTooLarge:
		return http.StatusRequestEntityTooLarge
	case CodeDocumentInvalid:
		return http.StatusUnprocessableEntity
	case CodeRateLimited, CodeTooManyPending, CodeDenialQuota, CodeAllowQuota:
		return http.StatusTooManyRequests
	case CodeDiskLow, CodeClockSkew, CodeUnavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusForbidden
	}
}

// Problem is an error response in the format of RFC 9457.
type Problem struct {
	Title       string                 `json:"title"`
	StatusCode  int                    `json:"status"`
	Code        jsonvalue.Code         `json:"code"`
	Detail      string                 `json:"detail"`
	Diagnostics []jsonvalue.Diagnostic `json:"faults,omitempty"`
}

// Problemf returns a Problem with code, the HTTP status for code, and a formatted Detail.
func Problemf(code jsonvalue.Code, format string, args ...any) *Problem {
	status := getHTTPStatus(code)
	return &Problem{Title: http.StatusText(status), StatusCode: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return p.Detail }

// Denial is the code and the reason with which a request is denied.
type Denial struct {
	Code   jsonvalue.Code `json:"code"`
	Reason string         `json:"reason"`
}

// Denyf returns a Denial with code and a formatted Reason.
func Denyf(code jsonvalue.Code, format string, args ...any) *Denial {
	return &Denial{Code: code, Reason: fmt.Sprintf(format, args...)}
}
