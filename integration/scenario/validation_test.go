package scenario

import (
	"errors"
	"mime/multipart"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/breakwater/breakwater/middleware"
)

// wantBadFields checks for a 400 that lists exactly these fields, each as "in name".
func (r *reply) wantBadFields(want ...string) {
	r.t.Helper()
	var got []string
	for _, field := range r.wantProblem(400).Errors {
		if got = append(got, field.In+" "+field.Name); field.Reason == "" {
			r.t.Errorf("%s: %q has no reason", r.asked, field.Name)
		}
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("%s: bad fields %q, want %q", r.asked, got, want)
	}
}

func TestEveryBadFieldIsListed(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		o := a.mount(route{policy: middleware.Policy{Params: middleware.Params{
			Path: middleware.Rules{"id": middleware.Int(1, 99)},
			Query: middleware.Rules{
				"code":  middleware.Pattern(`[A-Z]{2}`).Optional(),
				"email": middleware.Validator("email").Optional(),
				"q":     middleware.Length(1, 3).Optional(),
				"sort":  middleware.Enum("name", "price").Optional(),
				"even": middleware.Check(func(value string) (string, error) {
					if len(value)%2 != 0 {
						return "", errors.New("must have an even length")
					}
					return value, nil
				}).Optional(),
			},
			Header: middleware.Rules{"x-trace": middleware.UUID().Optional()},
		}}})
		a.get("/items/-1?code=ABC&email=ann&even=x&q=long&sort=name&sort=size", "X-Trace", "7").
			wantBadFields("path id", "query code", "query email", "query even", "query q", "query sort", "header x-trace")
		a.send(http.MethodDelete, "/items/100", "").wantBadFields("path id")
		o.wantRuns(0)
		a.get("/items/007").wantStatus(200)
		a.get("/items/%37?code=AB&email=ann%40example.com&even=xx&q=%C3%A9t%C3%A9&sort=price&other=1",
			"x-trace", "6BA7B810-9DAD-11D1-80B4-00C04FD430C8").wantStatus(200)
	})
}

func TestZeroIsNotMissing(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		a.mount(route{path: "/items", policy: middleware.Policy{Params: middleware.Params{
			Query: middleware.Rules{"offset": middleware.Int(0, 99), "flag": middleware.Bool()},
		}}})
		a.get("/items?offset=0&flag=false").want(200, "v1")
		a.get("/items").wantBadFields("query flag", "query offset")
	})
}

func TestValidatedBodyStillReachesTheHandler(t *testing.T) {
	type item struct {
		Name  string `json:"name" validate:"required"`
		Price int    `json:"price_cents" validate:"gte=0"`
	}
	overWire(t, func(_ *testing.T, a *app) {
		policy := middleware.Policy{Params: middleware.Params{Body: middleware.JSON[item]()}, MaxRequestBody: 100}
		a.mount(route{path: "/alone", policy: policy, handler: echoingBody})
		policy.Cache = &middleware.Cache{TTL: time.Minute}
		a.mount(route{path: "/cached", policy: policy, handler: echoingBody})
		policy.Cache = &middleware.Cache{TTL: time.Minute, ReadOnlyPOST: true}
		a.mount(route{path: "/search", policy: policy, handler: echoingBody})

		const good = ` {"name": "tea", "price_cents": 0, "more": true} `
		for _, path := range []string{"/alone", "/cached", "/search"} {
			post := func(body, contentType string) *reply {
				return a.send(http.MethodPost, path, body, "Content-Type", contentType)
			}
			post(good, "Application/JSON; charset=utf-8").want(200, good)
			post(`{"price_cents": -1}`, "application/json").wantBadFields("body name", "body price_cents")
			post(`{"name":`, "application/json").wantBadFields("body ")
			post("", "application/json").wantBadFields("body ")
			post(good, "text/plain").wantProblem(415)
			post(good+strings.Repeat(" ", 100), "application/json").wantProblem(413)
			a.get(path).want(200, "")
		}
	})
}

func TestUploadsTemporaryFilesAreRemoved(t *testing.T) {
	var form strings.Builder
	parts := multipart.NewWriter(&form)
	file, _ := parts.CreateFormFile("photo", "a.jpg")
	_, _ = file.Write(make([]byte, 100))
	parts.Close()

	// The server removes the files of its own request only, not of the pipeline's copy.
	overHTTP1(t, func(t *testing.T, a *app) {
		directory := t.TempDir()
		t.Setenv("TMPDIR", directory)
		parse := []layer{before(func(_ http.ResponseWriter, r *http.Request) {
			err := r.ParseMultipartForm(1)
			if files, _ := os.ReadDir(directory); len(files) == 0 {
				t.Errorf("the upload made no file: %v", err)
			}
		})}
		a.mount(route{path: "/write", policy: cached(time.Minute), inner: parse})
		a.mount(route{path: "/search", policy: middleware.Policy{Cache: &middleware.Cache{ReadOnlyPOST: true}}, inner: parse})
		for _, path := range []string{"/write", "/search"} {
			a.send(http.MethodPost, path, form.String(), "Content-Type", parts.FormDataContentType()).wantStatus(200)
			if files, _ := os.ReadDir(directory); len(files) != 0 {
				t.Errorf("%s left %v behind", path, files)
			}
		}
	})
}
