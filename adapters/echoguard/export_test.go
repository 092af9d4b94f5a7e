package echoguard

import "testing"

// LoseAField makes Echo look like a version that cannot be forked, for one test.
func LoseAField(t *testing.T) {
	store.Found, route.Found = false, false
	t.Cleanup(func() { store.Found, route.Found = true, true })
}
