// Package stack spares new goroutines the repeated copying of a growing stack,
// which is a fifth of the cost of a miss.
package stack

// Grow gives the goroutine a stack of 16 KiB in one step. Call it first, while
// there is nothing on the stack to copy.
func Grow() { frame(0) }

//go:noinline
func frame(i int) byte {
	var space [10 << 10]byte
	return space[i]
}
