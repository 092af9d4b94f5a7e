//go:build !linux

package redistest

import "syscall"

// dieWithParent can ask for nothing here: only cleanup ends a server.
func dieWithParent() *syscall.SysProcAttr { return nil }
