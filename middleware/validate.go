package middleware

import (
	"fmt"
	"log/slog"
	"net/http"

	"github.com/breakwater/breakwater/internal/tally"
	"github.com/breakwater/breakwater/internal/validate"
)

// validate refuses a malformed request, and keeps the canonical values of a good one.
func (q *request) validate() bool {
	rules := q.p.params
	if rules == nil {
		return true
	}
	var problems []validate.Problem
	var err error
	if q.values, problems, err = rules.Check(q.x, q.values); err != nil {
		return q.misconfigured(err)
	}

	if rules.WantsBody(q.r) {
		if !q.body() {
			return false
		}
		if q.bodyState == bodyTooLong {
			return q.invalid(http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is longer than %d bytes.", q.p.maxRequestBody))
		}
		inBody, err := rules.CheckBody(q.r, q.content)
		if err != nil {
			return q.invalid(http.StatusUnsupportedMediaType, "The Content-Type must be application/json.")
		}
		problems = append(problems, inBody...)
	}
	if len(problems) == 0 {
		return true
	}

	fields := make([]FieldError, len(problems))
	for i, problem := range problems {
		fields[i] = FieldError(problem)
	}
	return q.refuse(tally.Invalid, Problem{Status: http.StatusBadRequest, Detail: "The request has invalid fields.", Errors: fields})
}

func (q *request) invalid(status int, detail string) bool {
	return q.refuse(tally.Invalid, Problem{Status: status, Detail: detail})
}

// misconfigured fails loudly where passing would leave a route unprotected.
func (q *request) misconfigured(err error) bool {
	q.p.warnOnce("the policy does not fit a route, whose requests get 500", slog.String("route", q.x.Route()), slog.Any("error", err))
	return q.refuse(tally.Failed, Problem{Status: http.StatusInternalServerError, Detail: err.Error(), Cause: err})
}
