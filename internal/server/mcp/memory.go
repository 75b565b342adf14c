package mcp

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"github.com/parmana/parmana/internal/memory"
)

// estimateSDKMemory returns the estimated memory that the SDK uses to handle body. It omits the parsed arguments of the
// calls in a batch, which handleCall reserves.
func estimateSDKMemory(body []byte) int64 {
	var batch []batchElement
	_ = json.Unmarshal(body, &batch, lenientOptions) // The SDK reports an invalid batch.
	estimatedBytes := memory.EstimateJSON(body)
	for _, element := range batch {
		estimatedBytes -= element.parsedArgumentBytes
	}
	// The SDK handles each message of a batch in a goroutine.
	return max(estimatedBytes, memory.EstimateText(len(body))) + memory.EstimateHandlers(len(batch))
}

// batchElement retains only a size, because a batch can have half a million elements.
type batchElement struct{ parsedArgumentBytes int64 }

func (e *batchElement) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	var message rpcMessage
	err := json.UnmarshalDecode(decoder, &message)
	if message.Method == "tools/call" {
		arguments := []byte(message.Params.Arguments)
		e.parsedArgumentBytes = memory.EstimateJSON(arguments) - memory.EstimateText(len(arguments))
	}
	return err
}

// reservingWriter charges each write of the SDK, which encodes a whole response at once, to a client's share.
type reservingWriter struct {
	http.ResponseWriter
	budget *memory.Budget
	client memory.Client
}

func (w reservingWriter) Write(data []byte) (int, error) {
	reservation := w.budget.ReserveResponse(w.client, len(data))
	defer reservation.Release()
	return w.ResponseWriter.Write(data)
}

// Unwrap supports http.ResponseController.
func (w reservingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
