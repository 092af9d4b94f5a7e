// Package origin tests, through pipelines with default settings, that the
// database survives and that its slots are shared fairly.
package origin
