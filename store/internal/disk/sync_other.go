//go:build !linux

package disk

// SyncData implements File.
func (f osFile) SyncData() error { return f.Sync() }
