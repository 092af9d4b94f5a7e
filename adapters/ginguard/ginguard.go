// Package ginguard mounts a pipeline on Gin.
//
// A read's handlers run on a copy of the gin.Context, which needs three of its
// private fields. If a version of Gin lacks them, handlers run on the original,
// the request waits for them past the timeout, and the pipeline logs that once.
// The same goes for a request on which c.Set has stored something that holds the
// writer or the context, such as a session: see Policy.NoDetach.
//
// An answer is never stored if c.Errors grew, or if the chain was aborted with
// anything but a 404 or 410. A c.Error without a status counts as a failure, for
// which a stale entry or the fallback may answer, before error middleware can
// make a 404 of it: give "not found" its status.
package ginguard

import (
	"errors"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/breakwater/breakwater/internal/adapter"
	"github.com/breakwater/breakwater/middleware"
)

// Middleware returns p as Gin middleware. Put authentication before it.
// Requests that match no route pass through.
func Middleware(p *middleware.Pipeline) gin.HandlerFunc {
	return func(c *gin.Context) {
		if c.FullPath() != "" && !p.Serve(exchange{c}) {
			c.Abort()
		}
	}
}

type exchange struct{ c *gin.Context }

func (x exchange) Request() *http.Request      { return x.c.Request }
func (x exchange) Writer() http.ResponseWriter { return x.c.Writer }
func (x exchange) Route() string               { return x.c.FullPath() }
func (x exchange) Next()                       { x.c.Next() }

func (x exchange) PathValue(name string) (string, bool) { return x.c.Params.Get(name) }

func (x exchange) PathNames() (names []string) {
	for _, p := range x.c.Params {
		names = append(names, p.Key)
	}
	return names
}

func (x exchange) Value(key any) any {
	value, _ := x.c.Get(key)
	return value
}

func (x exchange) Run(call adapter.Call) adapter.Result {
	c := x.c
	outerWriter, outerRequest, known := c.Writer, c.Request, len(c.Errors)
	defer func() { c.Writer, c.Request = outerWriter, outerRequest }()
	w := &writer{ResponseWriter: call.Writer, ctx: call.Request.Context(), size: unwritten}
	c.Writer, c.Request = w, call.Request
	written := outerWriter.Written()
	c.Next()

	// HandleContext writes past us, and leaves nothing that could be stored.
	result := adapter.Result{Aborted: c.IsAborted() || outerWriter.Written() && !written}
	if len(c.Errors) > known {
		result.Err, result.Status = &raised{slices.Clone(c.Errors[known:]), w.status, w.Written()}, w.status
		c.Errors = c.Errors[:known] // until Raise: a stale entry may answer instead
	} else if w.status != 0 {
		w.WriteHeaderNow()
	}
	return result
}

func (x exchange) Raise(err error, answered func(status int)) {
	c := x.c
	r, ok := errors.AsType[*raised](err)
	if !ok { // from another framework's route on the same pipeline
		r = &raised{errors: []*gin.Error{{Err: err, Type: gin.ErrorTypePrivate}}, status: http.StatusInternalServerError}
	}
	for _, e := range r.errors {
		c.Errors = append(c.Errors, new(*e)) // each request's middleware may edit its own
	}
	if r.written {
		c.Writer.WriteHeaderNow()
		return
	}
	if r.status != 0 {
		c.Status(r.status)
	}
	if answered != nil {
		c.Writer = statusWatcher{c.Writer, answered}
	}
}

// raised is what a run added to c.Errors, and the state in which it left the writer.
type raised struct {
	errors  []*gin.Error
	status  int
	written bool
}

func (r *raised) Error() string { return r.Unwrap().Error() }

func (r *raised) Unwrap() error { return r.errors[len(r.errors)-1] }
