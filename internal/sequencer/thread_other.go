//go:build !linux

package sequencer

func reduceWakeupLatency() {}
