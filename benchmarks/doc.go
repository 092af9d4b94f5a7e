// Package benchmarks measures Breakwater's request path beside its peers, in one
// process and without sockets. Run it with
//
//	go test -bench . ./benchmarks
//
// The command in drill measures the protection, over real connections.
package benchmarks
