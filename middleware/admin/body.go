package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
)

const (
	maxBody  = 1 << 20
	maxItems = 10_000 // in one invalidation or warm-up
)

// A requestBody is the JSON of a POST.
type requestBody interface {
	// example is a valid body, shown beside a refusal.
	example() string
}

// withBody reads a request's body for an action.
func withBody[O requestBody](action func(*http.Request, O) reply) func(*http.Request) reply {
	return func(r *http.Request) reply {
		// Another site's form can carry a user's cookies, but neither this type nor
		// a token. That also stops the browsers too old to say where a request is from.
		if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" && bearer(r) == "" {
			return refuse(http.StatusUnsupportedMediaType, `Send "Content-Type: application/json", or a Bearer token.`)
		}
		body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
		if len(body) > maxBody {
			return refuse(http.StatusRequestEntityTooLarge, "The body is over %d bytes; send it in parts.", maxBody)
		}
		var o O
		if err == nil {
			o, err = decode[O](body)
		}
		if err != nil {
			return refuse(http.StatusBadRequest, "Cannot read the body: %s. Send JSON like %s.", strings.TrimPrefix(err.Error(), "json: "), o.example())
		}
		return action(r, o)
	}
}

func decode[O requestBody](body []byte) (o O, err error) {
	d := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	d.DisallowUnknownFields()
	err = d.Decode(&o)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok { // its own text names Go types
		return o, errors.New(strings.TrimSpace(strings.TrimPrefix(wrong.Field, "Limit.") + " cannot be a JSON " + wrong.Value))
	}
	switch {
	case errors.Is(err, io.EOF):
		return o, errors.New("it is empty")
	case err != nil:
		return o, err
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return o, errors.New("more follows the first value")
	}
	return o, nil
}
