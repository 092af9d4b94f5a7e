package redistest

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

const host = "127.0.0.1"

func address(port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// randomPort picks below the range that kernels hand out on their own, so that
// no connection or test listener takes the port of a server that is down.
func randomPort() int { return 12000 + rand.IntN(20000) }

// onFreePort calls bind with other ports for as long as it finds them in use.
func onFreePort(bind func(port int) error) (err error) {
	for range 20 {
		if err = bind(randomPort()); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}
