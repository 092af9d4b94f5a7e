package scenario

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/breakwater/breakwater/limiter"
	"github.com/breakwater/breakwater/middleware"
)

// listing mounts /list, whose entry carries the tag "list", and stores that entry.
func (a *app) listing() {
	a.mount(route{path: "/list", policy: keyedBy(middleware.Cache{Tags: []string{"list"}})})
	a.get("/list").wantCache("stored")
}

// cachelessPolicies are policies with one stage each, and no cache.
func cachelessPolicies(a *app) map[string]middleware.Policy {
	return map[string]middleware.Policy{
		"/empty":   {},
		"/limits":  limitedBy(limiter.PerIP("100-S")),
		"/params":  {Params: middleware.Params{Query: middleware.Rules{"n": middleware.Bool().Optional()}}},
		"/breaker": {Breaker: a.breaker(slots(4))},
	}
}

func TestCacheTagCountsAndIsHiddenInEveryPolicy(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		a.listing()
		for path, policy := range cachelessPolicies(a) {
			a.mount(route{path: path, policy: policy, handler: stating("Cache-Tag: other, list", counting)})
			a.get(path).want(200, "v1")
			a.get("/list").wantCache("hit")
			a.send(http.MethodPost, path, "").want(200, "v2").wantHeader("Cache-Tag")
			a.get("/list").wantCache("stored")
		}
	})
}

func TestCacheTagCountsWhenSetAfterTheBody(t *testing.T) {
	tagging := around(func(w http.ResponseWriter, _ *http.Request, next func()) {
		next()
		w.Header().Add("Cache-Tag", "list")
	})
	inBubble(t, func(_ *testing.T, a *app) {
		a.listing()
		a.mount(route{policy: cached(time.Hour), inner: []layer{tagging}})
		a.mount(route{path: "/empty", inner: []layer{tagging}})
		a.mount(route{path: "/flushed", policy: cached(time.Hour), inner: []layer{tagging}, handler: inTwoChunks})
		a.get("/items/1").wantCache("stored").wantHeader("Cache-Tag")
		for _, path := range []string{"/items/2", "/empty", "/flushed"} {
			a.send(http.MethodPut, path, "").wantStatus(200).wantHeader("Cache-Tag")
			a.get("/list").wantCache("stored")
			a.get("/items/1").wantCache("stored")
		}
	})
}

func TestRefusedWriteInvalidatesOnlyWhatItNames(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		a.listing()
		policy := taggedByID()
		policy.Invalidates = []string{"list"}
		a.mount(route{policy: policy, handler: obeying(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut {
				w.WriteHeader(http.StatusUnprocessableEntity)
			}
		})})
		a.get("/items/1").wantCache("stored")
		a.send(http.MethodPut, "/items/1", "").wantStatus(422)
		a.get("/list").wantCache("hit")
		a.send(http.MethodPut, "/items/1", "", "X-State", "Cache-Tag: list").wantStatus(422).wantHeader("Cache-Tag")
		a.get("/list").wantCache("stored")
		a.get("/items/1").wantCache("hit")
	})
}

func TestMisspeltTagParameterIsLoggedOnceWithTheRoutesOwn(t *testing.T) {
	for name, policy := range map[string]middleware.Policy{
		"Tags":        keyedBy(middleware.Cache{Tags: []string{"product:{SKU}"}}),
		"Invalidates": {Invalidates: []string{"product:{SKU}"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, a *app) {
				a.mount(route{path: "/shops/{tenant}/{sku}", policy: policy})
				for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodGet, http.MethodPut} {
					a.send(method, "/shops/1/2", "").wantStatus(200)
				}
				warnings := slices.DeleteFunc(slices.Collect(strings.Lines(a.log.String())), func(line string) bool { return !strings.Contains(line, "SKU") })
				if len(warnings) != 1 || !strings.Contains(warnings[0], "WARN") || !strings.Contains(warnings[0], "tenant") {
					t.Errorf("the log is %q", a.log.String())
				}
			})
		})
	}
}

// knownIDs is a set of ids that is never unsure.
type knownIDs []string

func (ids knownIDs) MayContain(id string) bool { return slices.Contains(ids, id) }

func TestBodyFieldFillsTagsAndTheExistenceCheck(t *testing.T) {
	type byID struct {
		ID int64 `json:"id" validate:"required"`
	}
	inBubble(t, func(_ *testing.T, a *app) {
		params := middleware.Params{Body: middleware.JSON[byID]()}
		post := func(path, body string) *reply {
			return a.send(http.MethodPost, path, body, "Content-Type", "application/json")
		}
		a.mount(route{path: "/get", handler: echoingBody, policy: middleware.Policy{
			Params: params,
			Exists: middleware.Exists("id", knownIDs{"7", "8"}),
			Cache:  &middleware.Cache{TTL: time.Hour, ReadOnlyPOST: true, Tags: []string{"product:{id}"}},
		}})
		a.mount(route{path: "/update", policy: middleware.Policy{Params: params, Cache: &middleware.Cache{Tags: []string{"product:{id}"}}}})
		a.mount(route{path: "/delete", policy: middleware.Policy{Params: params, Invalidates: []string{"product:{id}"}}})

		post("/get", `{"id":9}`).wantProblem(404)
		post("/get", `{"id":7}`).want(200, `{"id":7}`)
		post("/get", `{"id":8}`).wantCache("stored")
		for _, write := range []string{"/update", "/delete", "/delete?id=8"} {
			post(write, `{"id":8, "ID":7}`).wantStatus(200)
			post("/get", `{"id":7}`).wantCache("stored")
		}
		post("/get", `{"id":7}`).wantCache("hit")
		post("/get?id=9", `{"id":7}`).want(200, `{"id":7}`)
	})
}

func TestSkippedPOSTInvalidatesWhatItNamesButNotTheQueries(t *testing.T) {
	inBubble(t, func(_ *testing.T, a *app) {
		a.listing()
		a.mount(route{path: "/graphql", handler: obeying(counting), policy: middleware.Policy{
			Invalidates: []string{"list"},
			Cache: &middleware.Cache{
				TTL: time.Hour, ReadOnlyPOST: true, Tags: []string{"graphql"},
				Skip: func(r *http.Request) bool { return r.Header.Get("Mutation") != "" },
			},
		}})
		a.send(http.MethodPost, "/graphql", "{a}", "X-State", "Cache-Tag: a").wantCache("stored")
		a.send(http.MethodPost, "/graphql", "{b}", "X-State", "Cache-Tag: b").wantCache("stored")
		a.get("/list").wantCache("hit")
		a.send(http.MethodPost, "/graphql", "set a", "Mutation", "yes", "X-State", "Cache-Tag: a").want(200, "v3").wantHeader("Cache-Tag")
		a.send(http.MethodPost, "/graphql", "{a}").want(200, "v4")
		a.send(http.MethodPost, "/graphql", "{b}").want(200, "v2")
		a.get("/list").wantCache("stored")
	})
}

func TestWriteInvalidatesTheListingAndLeavesOtherItems(t *testing.T) {
	inBubble(t, func(t *testing.T, a *app) {
		a.listing()
		policy := taggedByID()
		policy.Invalidates = []string{"list"}
		a.mount(route{policy: policy})
		a.get("/items/1")
		a.get("/items/2")
		a.get("/list").wantCache("hit")
		a.send(http.MethodPut, "/items/1", "").wantStatus(200)
		a.get("/list").wantCache("stored")
		a.get("/items/1").wantCache("stored")
		a.get("/items/2").wantCache("hit")

		for path, policy := range cachelessPolicies(a) {
			policy.Invalidates = []string{"{what}"}
			a.mount(route{path: path + "/{what}", policy: policy})
			a.get(path + "/list")
			a.get("/list").wantCache("hit")
			a.send(http.MethodDelete, path+"/list", "").wantStatus(200)
			a.get("/list").wantCache("stored")
		}
		if _, err := a.guard.Pipeline("bad", middleware.Policy{Invalidates: []string{"a,b"}}); err == nil || !strings.Contains(err.Error(), "Invalidates[0]") {
			t.Errorf("a tag with a comma gave %v", err)
		}
	})
}

func TestBindingTagsAreChecked(t *testing.T) {
	type form struct {
		Name string `json:"name" binding:"required"`
	}
	inBubble(t, func(_ *testing.T, a *app) {
		o := a.mount(route{policy: middleware.Policy{Params: middleware.Params{Body: middleware.JSON[form]()}}})
		a.send(http.MethodPut, "/items/1", `{}`, "Content-Type", "application/json").wantProblem(400)
		a.send(http.MethodPut, "/items/1", `{"name":"tea"}`, "Content-Type", "application/json").wantStatus(200)
		o.wantRuns(1)
	})
}
