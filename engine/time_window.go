package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/parmana/parmana/jsonvalue"
)

// TimeSignal is the signal through which a guard tests the current time. Within and Outside are its operators.
const (
	TimeSignal          = "time"
	Within     Operator = "within"
	Outside    Operator = "outside"
)

// Hours is a daily time window on the weekdays in Days, in the time zone Zone. If To is before From, the window
// ends on the next day.
type Hours struct {
	From string   `json:"from"`
	To   string   `json:"to"`
	Days []string `json:"days,omitempty"`
	Zone string   `json:"zone"`
}

// ParseHours parses the value of a time condition. From defaults to 00:00, and To to 24:00.
func ParseHours(value jsonvalue.Value) (Hours, error) {
	hours := Hours{From: "00:00", To: "24:00"}
	if err := jsonvalue.Decode(value.AppendCanonical(nil), &hours); err != nil {
		return hours, err
	}
	if hours.From == hours.To {
		return hours, errors.New(`"from" and "to" are equal; for whole days, omit both fields`)
	}
	return hours, nil
}

// containsTime reports whether the wall-clock time localTime is in the window. From is inclusive, and To is
// exclusive.
func (h *Hours) containsTime(localTime time.Time) bool {
	// Times of day are written HH:MM, so they compare as text.
	hour, minute, _ := localTime.Clock()
	timeOfDay := string([]byte{'0' + byte(hour/10), '0' + byte(hour%10), ':', '0' + byte(minute/10), '0' + byte(minute%10)})
	switch spansMidnight := h.To < h.From; {
	case spansMidnight && timeOfDay < h.To:
		localTime = localTime.AddDate(0, 0, -1)
	case timeOfDay < h.From, !spansMidnight && timeOfDay >= h.To:
		return false
	}
	return len(h.Days) == 0 || slices.Contains(h.Days, localTime.Weekday().String()[:3])
}
