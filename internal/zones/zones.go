// Package zones looks up the UTC offsets of time zones, also on a host that has no time zone database.
package zones

import (
	"regexp"
	"sync"
	"time"
	_ "time/tzdata" // fallback for a host without a time zone database
)

// portableNamePattern excludes names such as Local, EST and posix/Asia/Kolkata, which may be undefined or defined
// differently on an auditor's machine.
var portableNamePattern = regexp.MustCompile(`^(UTC|[A-Z][A-Za-z]+(/[A-Z][A-Za-z0-9_+-]+)+)$`)

var locationCache sync.Map // name → *time.Location

func loadLocation(name string) *time.Location {
	if known, isCached := locationCache.Load(name); isCached {
		return known.(*time.Location)
	}
	if !portableNamePattern.MatchString(name) {
		return nil
	}
	location, err := time.LoadLocation(name)
	if err != nil {
		return nil
	}
	locationCache.Store(name, location)
	return location
}

// GetOffset returns the offset in seconds east of UTC of the zone called name at instant. known is false if name
// is not a portable zone name.
func GetOffset(name string, instant time.Time) (offsetSeconds int, known bool) {
	zone := loadLocation(name)
	if zone == nil {
		return 0, false
	}
	_, offsetSeconds = instant.In(zone).Zone()
	return offsetSeconds, true
}
