package ginguard

import "testing"

// LoseAField makes Gin look like a version that cannot be forked, for one test.
func LoseAField(t *testing.T) {
	index.Found = false
	t.Cleanup(func() { index.Found = true })
}
