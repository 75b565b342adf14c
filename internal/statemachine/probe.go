package statemachine

import "sync/atomic"

var probe atomic.Pointer[func(operation string)]

// SetProbe makes each operation whose cost depends on the size of a request or a policy call observe, on the
// operation's goroutine. Only tests call it.
func SetProbe(observe func(operation string)) { probe.Store(&observe) }

func reportOperation(operation string) {
	if observe := probe.Load(); observe != nil {
		(*observe)(operation)
	}
}
