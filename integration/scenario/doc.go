// Package scenario holds the one suite that every adapter must pass. It has
// tests only.
//
// A scenario scripts the origin with a plain handler, mounts a policy in front
// of it, and asserts what clients saw and how often the handler ran. It runs on
// Gin, Echo v5, Echo v4, ServeMux and chi: on a fake clock, on the real one, or
// over HTTP/1.1 and HTTP/2 connections.
package scenario
