package console

import (
	"maps"
	"slices"
)

// ListRoutes returns every route pattern, for the external test package.
func ListRoutes() []string {
	return slices.Concat(slices.Collect(maps.Keys(publicRoutes)), slices.Collect(maps.Keys(authenticatedRoutes)))
}
