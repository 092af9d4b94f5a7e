package redistest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

// patience bounds every wait in this package. It is long because it only
// matters on a machine that is badly overloaded.
const patience = 30 * time.Second

type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// spawn runs program in dir and waits until its log contains ready. Unlike an
// answer on the port, the log cannot come from some other process.
func spawn(dir, program string, args []string, ready string) (*process, error) {
	log, err := os.Create(filepath.Join(dir, "server.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()

	p := &process{cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	p.cmd.SysProcAttr = dieWithParent()
	if err := p.start(); err != nil {
		return nil, fmt.Errorf("%w (is %s installed?)", err, program)
	}

	var output []byte
	poll(patience, func() bool {
		exited := p.hasExited() // first, so that we read its last words
		output, err = os.ReadFile(log.Name())
		return err != nil || exited || bytes.Contains(output, []byte(ready))
	})
	if bytes.Contains(output, []byte(ready)) {
		return p, nil
	}
	p.kill()
	switch {
	case err != nil:
		return nil, err
	case bytes.Contains(output, []byte("Address already in use")):
		return nil, fmt.Errorf("%s: %w", program, syscall.EADDRINUSE)
	}
	return nil, fmt.Errorf("%s did not start:\n%s", program, output)
}

func (p *process) start() error {
	started := make(chan error)
	go func() {
		defer close(p.exited)
		// Linux takes the parent to be the thread that forked, so that thread
		// must last as long as the child should.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // being killed is its normal end
		}
	}()
	return <-started
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	<-p.exited
}
