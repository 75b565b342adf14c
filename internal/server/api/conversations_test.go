package api

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/wire"
)

func TestP7LatestResultOfEachToolIsEstimatedAsJSON(t *testing.T) {
	array := "[" + strings.Repeat("0,", 999) + "0]"
	turn := &wire.TurnRequest{Messages: []wire.Message{
		{Role: wire.RoleUser, Content: array},
		{Role: wire.RoleTool, Name: "first", Content: array},
		{Role: wire.RoleTool, Name: "first", Content: array},
		{Role: wire.RoleTool, Name: "second", Content: array},
	}}
	assert.EqualValues(t, 2*1000*128, estimateToolResults(turn))
}
