package wire

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/parmana/parmana/internal/text/hint"
)

// Day is 24 hours.
const Day = 24 * time.Hour

// Duration is a positive time.Duration whose text form is "90s", "30m", "72h" or "14d".
type Duration time.Duration

// ParseDuration parses text in the format of time.ParseDuration, or as an integer number of days such as "7d".
func ParseDuration(text string) (Duration, error) {
	duration, err := time.ParseDuration(text)
	if dayText, hasDaySuffix := strings.CutSuffix(text, "d"); hasDaySuffix {
		var dayCount uint64
		dayCount, err = strconv.ParseUint(dayText, 10, 16)
		duration = time.Duration(dayCount) * Day
	}
	if err != nil || duration <= 0 {
		return 0, fmt.Errorf("%s is not a positive duration; use a value such as 30m, 72h or 7d", hint.QuoteText(text))
	}
	return Duration(duration), nil
}

func (d Duration) String() string {
	switch duration := time.Duration(d); {
	case duration%time.Hour == 0:
		return fmt.Sprintf("%dh", duration/time.Hour)
	case duration%time.Minute == 0:
		return fmt.Sprintf("%dm", duration/time.Minute)
	default:
		return duration.String()
	}
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}

// Window is a Duration that is formatted in days if it is a whole number of days greater than three.
type Window Duration

func (w Window) String() string {
	if duration := time.Duration(w); duration > 3*Day && duration%Day == 0 {
		return fmt.Sprintf("%dd", duration/Day)
	}
	return Duration(w).String()
}

// MarshalText implements encoding.TextMarshaler.
func (w Window) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (w *Window) UnmarshalText(text []byte) error { return (*Duration)(w).UnmarshalText(text) }
