package console

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

const invalidFormMessage = "the form could not be parsed; a document may be at most 4 MiB"

var (
	publicFormLimit = memory.BodyLimit{MaxBytes: 64 << 10, Message: invalidFormMessage}
	// authenticatedFormLimit allows for a document, whose size URL encoding can triple.
	authenticatedFormLimit = memory.BodyLimit{MaxBytes: 3*wire.MaxDocumentBytes + 1<<20, Message: invalidFormMessage}
)

// parseForm parses the request body as a URL-encoded or multipart form of limited size, and reserves the memory for
// parsing its fields as JSON.
func (rc *requestContext) parseForm() error {
	limit := authenticatedFormLimit
	if rc.user == nil {
		limit = publicFormLimit
		if err := rc.reserveMemory(); err != nil {
			return err
		}
	}
	body, err := rc.reservation.ReadBody(rc.w, rc.r, limit, nil)
	if err != nil {
		return err
	}
	if err := rc.startWork(memory.EstimateText(len(body))); err != nil {
		return err
	}
	// Without MaxBytesReader, ParseForm applies its own limit of 10 MB.
	rc.r.Body = http.MaxBytesReader(rc.w, io.NopCloser(bytes.NewReader(body)), limit.MaxBytes)
	err = cmp.Or(rc.r.ParseForm(), rc.r.ParseMultipartForm(limit.MaxBytes))
	if err != nil && !errors.Is(err, http.ErrNotMultipart) {
		return wire.Problemf(wire.CodeTooLarge, invalidFormMessage)
	}
	return rc.startWork(max(memory.EstimateText(len(body)), estimateFields(rc.r)))
}

// estimateFields returns the memory for parsing each field and file in the parsed form of r as JSON.
func estimateFields(r *http.Request) (estimatedBytes int64) {
	for _, values := range r.PostForm {
		for _, value := range values {
			estimatedBytes += memory.EstimateJSON(value)
		}
	}
	if r.MultipartForm != nil {
		for _, files := range r.MultipartForm.File {
			for _, file := range files {
				estimatedBytes += memory.EstimateWorstCaseJSON(int(file.Size))
			}
		}
	}
	return estimatedBytes
}

// getField returns the form field with the given name, without surrounding white space.
func (rc *requestContext) getField(name string) string {
	return strings.TrimSpace(rc.r.PostForm.Get(name))
}

// getParameter returns the query parameter with the given name, without surrounding white space.
func (rc *requestContext) getParameter(name string) string {
	return strings.TrimSpace(rc.r.URL.Query().Get(name))
}

// encodeQueryWith returns query as a relative URL, with the parameter name set to value.
func encodeQueryWith(query url.Values, name, value string) string {
	updatedQuery := maps.Clone(query)
	updatedQuery.Set(name, value)
	return "?" + updatedQuery.Encode()
}

func parseID(text string) (wire.ID, error) {
	id, err := wire.ParseID(text)
	if err != nil {
		return id, wire.Problemf(wire.CodeNotFound, "the ID is invalid; check that the link is not truncated")
	}
	return id, nil
}

var decimalCommaPattern = regexp.MustCompile(`,\d{0,2}\s*$`)

// parseAmount parses a number that may contain thousands separators. It returns nil if text is blank.
func parseAmount(text string) (*jsonvalue.Number, error) {
	digits := strings.NewReplacer(",", "", " ", "").Replace(text)
	if digits == "" {
		return nil, nil
	}
	number, err := jsonvalue.ParseNumber(digits)
	if err != nil || decimalCommaPattern.MatchString(text) {
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "the amount is invalid; enter a number such as 2,500.50, with a period as the decimal separator")
	}
	return &number, nil
}

// parseDate returns local midnight, offsetDays days after the date in text. It returns the zero time if text is empty.
func parseDate(text string, offsetDays int) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	date, err := time.ParseInLocation(time.DateOnly, text, time.Local)
	if err != nil {
		return date, wire.Problemf(jsonvalue.CodeInvalidField, "the date is invalid; enter a date such as 2030-04-01")
	}
	return date.AddDate(0, 0, offsetDays), nil
}
