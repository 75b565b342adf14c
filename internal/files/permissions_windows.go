package files

import "os"

// copyPermissions does nothing on Windows, where a new file inherits the permissions of its directory.
func copyPermissions(_, _ *os.File) error { return nil }
