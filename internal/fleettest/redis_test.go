//go:build !valkey && !redis6

package fleettest

import (
	"testing"

	"github.com/breakwater/breakwater/internal/redistest"
)

func startServer(tb testing.TB, args ...string) *redistest.Server {
	tb.Helper()
	return redistest.Start(tb, args...)
}
