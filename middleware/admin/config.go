package admin

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// Config says who may use a Handler, and what it may warm. It needs Token or
// Authorize; given both, either admits a request.
type Config struct {
	// Token admits requests with "Authorization: Bearer" and this text. The status
	// page asks for it. Use a long random one: guesses are not limited.
	Token string
	// Authorize admits the requests for which it returns true.
	Authorize func(*http.Request) bool

	// Router is the application's own, which warm-ups call in this process.
	// Default: no warming.
	Router http.Handler
	// Sites lists the scheme and host under which Router gets its clients' requests,
	// such as "http://shop.example", since both are part of a key. A warm-up takes
	// URLs of these only, and puts a bare path under the first. Default: the site
	// at which the Handler was called, which suits one on the application's own port.
	Sites []string
}

// resolve checks the settings and brings them to canonical form.
func (c Config) resolve() (Config, error) {
	c.Token = strings.TrimSpace(c.Token) // a secret read from a file ends in a newline
	switch {
	case c.Token == "" && c.Authorize == nil:
		return c, errors.New("admin: Config.Token: required without Authorize; give a long random secret")
	case strings.ContainsFunc(c.Token, func(r rune) bool { return r < ' ' || r > '~' }):
		return c, errors.New("admin: Config.Token: cannot be sent in a header; use printable ASCII only")
	}
	sites := make([]string, len(c.Sites))
	for i, site := range c.Sites {
		u, err := url.Parse(site)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" ||
			!strings.EqualFold(siteOf(u), strings.TrimSuffix(site, "/")) {
			return c, fmt.Errorf(`admin: Config.Sites[%d]: give only a scheme and a host, such as "http://shop.example"`, i)
		}
		sites[i] = siteOf(u)
	}
	c.Sites = sites
	return c, nil
}

func siteOf(u *url.URL) string { return u.Scheme + "://" + strings.ToLower(u.Host) }
