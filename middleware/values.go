package middleware

import (
	"context"
	"net/http"
	"slices"

	"github.com/breakwater/breakwater/internal/adapter"
)

// params returns every value of a path or query parameter: canonical if it has
// a rule, and otherwise as sent. It appends to buffer.
func (q *request) params(name string, buffer []string) []string {
	for _, v := range q.values {
		if v.Name == name {
			if buffer = append(buffer, v.Text); q.p.params.HasPath(name) {
				break
			}
		}
	}
	if len(buffer) > 0 {
		return buffer
	}
	if value, ok := q.x.PathValue(name); ok {
		return append(buffer, value)
	}
	if q.r.URL.RawQuery == "" || q.p.params.HasPath(name) || slices.Contains(q.p.params.QueryNames(), name) {
		return buffer
	}
	return append(buffer, q.r.URL.Query()[name]...)
}

// Param, Request, Route and WithValues make a request a ratelimit.Subject.

func (q *request) Param(name string) string {
	var one [1]string
	if values := q.params(name, one[:0]); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (q *request) Request() *http.Request { return q.r }

func (q *request) Route() string { return q.x.Route() }

// WithValues returns the request that users' functions see.
func (q *request) WithValues() *http.Request {
	return q.r.WithContext(frameworkValues{q.r.Context(), q.x})
}

// frameworkValues also finds what middleware stored in the framework's own context.
type frameworkValues struct {
	context.Context
	x adapter.Exchange
}

func (c frameworkValues) Value(key any) any {
	if v := c.Context.Value(key); v != nil {
		return v
	}
	return c.x.Value(key)
}
