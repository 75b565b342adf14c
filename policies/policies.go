// Package policies embeds the example policies that ship with Parmana, for use as templates.
package policies

import "embed"

// Files contains each policy at <policyId>/<policyVersion>/policy.json, in the same directory as its tests.json.
//
//go:embed */*/*.json
var Files embed.FS
