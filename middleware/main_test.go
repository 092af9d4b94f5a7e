package middleware_test

import (
	"testing"

	"github.com/breakwater/breakwater/internal/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }
