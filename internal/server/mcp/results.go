package mcp

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/wire"
)

// lenientOptions are for JSON that is only forwarded, or that is parsed strictly later.
var lenientOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// toolResult is the result of a tool call. Its members remain raw JSON, so that numbers are not rounded.
type toolResult struct {
	mcp.ResultBase
	members map[string]jsontext.Value
}

// parseToolResult returns a result with nil members if data is not a JSON object.
func parseToolResult(data []byte) *toolResult {
	result := new(toolResult)
	if json.Unmarshal(data, &result.members, lenientOptions) != nil {
		result.members = nil
	}
	return result
}

// buildMembers returns the members to encode. It sets resultType to "complete", because a newer client could
// otherwise resend the call with more input.
func (r *toolResult) buildMembers() map[string]jsontext.Value {
	members := map[string]jsontext.Value{"content": jsontext.Value("[]")}
	maps.Copy(members, r.members)
	members["resultType"] = jsontext.Value(`"complete"`)
	return members
}

func (r *toolResult) MarshalJSON() ([]byte, error) {
	return json.Marshal(r.buildMembers(), lenientOptions)
}

func writeResponse(w http.ResponseWriter, reservation *memory.Reservation, id jsontext.Value, result *toolResult) error {
	body, err := json.Marshal(struct {
		Version string                    `json:"jsonrpc"`
		ID      jsontext.Value            `json:"id"`
		Result  map[string]jsontext.Value `json:"result"`
	}{Version: "2.0", ID: id, Result: result.buildMembers()}, lenientOptions)
	if err != nil {
		return err
	}
	reservation.ResizeForResponse(cap(body))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(body) // A client that has disconnected can retry the call.
	return nil
}

func newErrorResult(format string, args ...any) *toolResult {
	content, _ := json.Marshal([]map[string]string{{"type": "text", "text": fmt.Sprintf(format, args...)}}, lenientOptions)
	return &toolResult{members: map[string]jsontext.Value{"isError": jsontext.Value("true"), "content": content}}
}

func newNotRunResult(reasonFormat string, args ...any) *toolResult {
	return newErrorResult("This call has not run: "+reasonFormat+".", args...)
}

func newToolNotFoundResult() *toolResult {
	return newNotRunResult("the tool does not exist; list the tools again")
}

// newNotPermittedResult describes response, which is not a permit, as instructions for a model. Programs can
// read response from _meta.
func newNotPermittedResult(response *wire.DecisionResponse) *toolResult {
	var result *toolResult
	switch {
	case response.Pending != nil:
		var reasons strings.Builder
		for _, guard := range response.Guards {
			fmt.Fprintf(&reasons, "%s: %s\n", guard.Code, guard.Reason)
		}
		result = newErrorResult("This call has not run: it requires a person's signature.\n%sGive the user this link: %s\n"+
			`After the request is signed, call %s with {"id": %q}, or repeat the identical call. Do not perform the action by other means.`,
			&reasons, response.Pending.URL, resumeTool.Name, response.Pending.ID)
	case response.Original != nil:
		result = newErrorResult("This call was already permitted at entry %d, and has not been run again. To repeat the action, call the tool directly.", response.Original.Entry)
	default:
		result = newErrorResult("This call has not run: it was denied (%s). %s", strings.TrimSpace(string(response.Code)+" "+response.Rule), response.Reason)
	}
	result.members["_meta"], _ = json.Marshal(map[string]*wire.DecisionResponse{"parmana": response})
	return result
}

func newInFlightResult(entryIndex int64) *toolResult {
	return newErrorResult(`This call is still running. To get its result, call %s with {"id": "%d"}, or repeat the identical call. Neither runs the call a second time.`, resumeTool.Name, entryIndex)
}

func newUnknownResult(entryIndex int64) *toolResult {
	return newErrorResult("The result of this call (entry %d) is unknown: the call was sent, and no valid response arrived. It may have run, so it will not be sent again. "+
		"Notify the user, and verify the outcome before you make a similar call.", entryIndex)
}

func newAlreadyDeliveredResult(entryIndex int64) *toolResult {
	return newErrorResult("No call was started. The call at entry %d is complete, and its result has already been delivered.", entryIndex)
}
