package proctest

import (
	"errors"
	"math/rand/v2"
	"syscall"
)

// RandomPort picks below the range that kernels hand out on their own, so that
// no connection or test listener takes the port of a server that is down.
func RandomPort() int { return 12000 + rand.IntN(20000) }

// OnFreePort calls bind with other ports for as long as it finds them in use.
func OnFreePort(bind func(port int) error) (err error) {
	for range 20 {
		if err = bind(RandomPort()); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}
