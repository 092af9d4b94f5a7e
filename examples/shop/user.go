package main

import (
	"context"
	"net/http"
	"strings"
)

type userKey struct{}

// authenticate returns r with its user. It stands in for real authentication,
// and believes whatever name it is given as a token.
func authenticate(w http.ResponseWriter, r *http.Request) (*http.Request, error) {
	words := strings.Fields(r.Header.Get("Authorization"))
	if len(words) != 2 || !strings.EqualFold(words[0], "Bearer") {
		w.Header().Set("WWW-Authenticate", "Bearer")
		return nil, errNoUser
	}
	return r.WithContext(context.WithValue(r.Context(), userKey{}, words[1])), nil
}

// userOf returns the user that authenticate found.
func userOf(r *http.Request) string {
	user, _ := r.Context().Value(userKey{}).(string)
	return user
}
