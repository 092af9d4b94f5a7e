package main

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/breakwater/breakwater/loader"
)

const maxTokenLength = 200

type user struct{ Name string }

type userKey struct{}

// authenticate returns r with its user. It runs before every personal page, even
// a cached one, so its query goes through a loader. It stands in for real
// authentication, and believes whatever name it is given as a token.
func (s *shop) authenticate(w http.ResponseWriter, r *http.Request) (*http.Request, error) {
	u, err := user{}, loader.ErrNotFound
	if words := strings.Fields(r.Header.Get("Authorization")); len(words) == 2 && strings.EqualFold(words[0], "Bearer") && len(words[1]) <= maxTokenLength {
		u, err = s.users.Get(r.Context(), words[1])
	}
	if errors.Is(err, loader.ErrNotFound) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		err = errNoUser
	}
	if err != nil {
		return nil, err
	}
	return r.WithContext(context.WithValue(r.Context(), userKey{}, u)), nil
}

// userOf returns the name of the user that authenticate found.
func userOf(r *http.Request) string {
	u, _ := r.Context().Value(userKey{}).(user)
	return u.Name
}
