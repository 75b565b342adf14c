//go:build unix

package files

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// aclAttribute is the extended attribute in which Linux stores a file's access control list.
const aclAttribute = "system.posix_acl_access"

// copyPermissions copies the owner, group, mode and access control list of source to destination.
func copyPermissions(destination, source *os.File) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if err := destination.Chown(int(stat.Uid), int(stat.Gid)); err != nil {
		return err
	}
	acl := make([]byte, 64<<10)
	if size, err := unix.Fgetxattr(int(source.Fd()), aclAttribute, acl); err == nil {
		return unix.Fsetxattr(int(destination.Fd()), aclAttribute, acl[:size], 0) // Setting the ACL also sets the mode.
	}
	_ = unix.Fremovexattr(int(destination.Fd()), aclAttribute) // The directory may have a default ACL.
	return destination.Chmod(info.Mode())
}
