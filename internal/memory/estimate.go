package memory

const (
	// copyCount is how many copies of a request's text can exist at once: the body, the parsed strings, the
	// canonical form, the entry, the store's buffer, the token and the response.
	copyCount = 8
	// nodeBytes is the charge for each byte of JSON that starts a container, an element or a member's value, and
	// for each exponent, whose canonical form can be 20 digits longer.
	nodeBytes = 128
)

// MaxPageEstimate is the sum of EstimateJSON at which a page of parsed entries ends. A limit on their text is not
// enough, because a small value takes about 40 times more memory when parsed.
const MaxPageEstimate = 48 << 20

// EstimateHandlers returns the memory for handlerCount concurrent handlers within one request.
func EstimateHandlers(handlerCount int) int64 { return minReservationBytes * int64(handlerCount) }

// EstimateText returns the memory for processing byteCount bytes that are not parsed as JSON.
func EstimateText(byteCount int) int64 { return copyCount * int64(byteCount) }

// EstimateWorstCaseJSON returns the largest result of EstimateJSON for a text of byteCount bytes.
func EstimateWorstCaseJSON(byteCount int) int64 {
	// The densest JSON is an array of empty arrays, with two nodes in three bytes.
	return EstimateText(byteCount) + nodeBytes*(2*int64(byteCount)/3+1)
}

// EstimateJSON returns an upper bound on the memory for parsing and processing text, which need not be valid.
func EstimateJSON[Text string | []byte](text Text) int64 {
	maxBytes := EstimateWorstCaseJSON(len(text))
	if len(text) > 0 && text[0] >= 0xFE {
		return maxBytes // The text has a UTF-16 byte-order mark, so its bytes do not delimit strings.
	}
	var nodeCount int64
	for offset := 0; offset < len(text); offset++ {
		switch text[offset] {
		case '[', '{', ',', ':', 'e', 'E':
			nodeCount++
		case '"':
			for offset++; offset < len(text) && text[offset] != '"'; offset++ {
				if text[offset] == '\\' {
					offset++
				}
			}
		}
	}
	return min(EstimateText(len(text))+nodeBytes*nodeCount, maxBytes)
}
