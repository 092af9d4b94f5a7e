// Package adapter is the contract between a pipeline and the frameworks'
// adapters, which translate and decide nothing.
package adapter

import "net/http"

// Exchange is one request in a framework's terms. It must not be used after the
// pipeline has returned, nor from another goroutine unless the request's own waits.
type Exchange interface {
	Runner

	Request() *http.Request
	Writer() http.ResponseWriter
	// Route returns the matched pattern, if the router tells.
	Route() string
	// PathValue returns a path parameter, decoded once.
	PathValue(name string) (string, bool)
	// PathNames lists the path parameters, unless the router has set them on the request.
	PathNames() []string
	// Value returns what earlier middleware stored in the framework's context, or nil.
	Value(key any) any

	// Next runs the rest of the chain as if the pipeline were not there.
	Next()
	// Forkable reports whether Fork may be called.
	Forkable() bool
	// Fork returns a copy that can run the rest of the chain after the request has gone.
	Fork() Fork
	// Raise hands the Err of a Result to the framework, perhaps for another request
	// than the one that ran. If answered is not nil, it is called with the status
	// that the framework's error handling then sends, if it sends any.
	Raise(err error, answered func(status int))
}

// Runner runs the rest of a middleware chain.
type Runner interface {
	Run(Call) Result
}

// Fork is a request detached from the framework's pooled context.
type Fork interface {
	Runner
	// Join copies what Run stored in the fork back to the exchange that it came from.
	Join(Exchange)
}

// Call is what a Runner shows the handler in place of the original.
type Call struct {
	Writer  http.ResponseWriter
	Request *http.Request
	// RenderNotFound asks for an error that means 404 or 410 to be written out
	// instead of returned, so that it can be stored.
	RenderNotFound bool
}

// Result is what a handler reported outside its response.
type Result struct {
	// Err is an error for the framework to handle.
	Err error
	// Status is what Err is known to be answered with, or 0.
	Status int
	// Aborted says that the chain was cut short.
	Aborted bool
}

// NotFound reports whether a status means that there is no such resource.
func NotFound(status int) bool { return status == http.StatusNotFound || status == http.StatusGone }
