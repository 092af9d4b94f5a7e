package middleware

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/internal/tally"
)

type bodyState uint8

const (
	bodyUnread  bodyState = iota // or there is none
	bodyWhole                    // content is all of it
	bodyTooLong                  // the rest is still with the client
)

// body reads the request's body ahead of the handler, so that a slow upload
// holds no slot at the origin. The handler still sees all of it.
func (q *request) body() bool {
	if q.bodyState != bodyUnread || q.r.Body == nil || q.r.Body == http.NoBody || q.r.ProtoMajor >= 2 && q.r.ContentLength == 0 {
		return true
	}
	limit := int64(q.p.maxRequestBody)
	if q.r.ContentLength > limit {
		q.bodyState = bodyTooLong
		return true
	}

	source := q.r.Body
	_, err := io.Copy((*bodyBuffer)(q), io.LimitReader(source, limit+1))
	q.tick()
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		return q.invalid(http.StatusRequestEntityTooLarge, "The body is too long.")
	}
	switch {
	case errors.Is(err, http.ErrBodyReadAfterClose): // earlier middleware has used it up
	case errors.Is(err, breaker.ErrBusy):
		return q.refuseFor(time.Second, tally.Unavailable, Problem{
			Status: http.StatusServiceUnavailable, Detail: "Too many uploads are under way.", Cause: err,
		})
	case err != nil:
		return q.invalid(http.StatusBadRequest, "The body did not arrive whole.")
	}

	var again io.Reader = bytes.NewReader(q.content)
	if q.bodyState = bodyWhole; int64(len(q.content)) > limit {
		q.bodyState, again = bodyTooLong, io.MultiReader(again, source)
	}
	q.r.Body = struct {
		io.Reader
		io.Closer
	}{again, source}
	return true
}

// removeUploads deletes the temporary files of a form that the handler parsed
// on its copy of a request. The server knows only of the original's.
func removeUploads(copied, original *http.Request) {
	if form := copied.MultipartForm; form != nil && form != original.MultipartForm {
		_ = form.RemoveAll() // the server ignores this error too
	}
}
