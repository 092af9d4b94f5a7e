package redistest

import "syscall"

// dieWithParent has the kernel kill a server whose test panicked or timed out.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
