//go:build valkey

package fleettest

import (
	"testing"

	"github.com/breakwater/breakwater/internal/redistest"
)

func startServer(tb testing.TB, args ...string) *redistest.Server {
	tb.Helper()
	return redistest.StartValkey(tb, args...)
}
