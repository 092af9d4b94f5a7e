package admin

import (
	"crypto/sha256"
	_ "embed" // the page
	"encoding/base64"
	"strings"
)

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/page.js
	pageJS string
)

// page is the status page as one document without data. A browser cannot send
// the token for a stylesheet or a script, so both are inline.
type page struct {
	html   []byte
	policy string // a Content-Security-Policy that admits those two and nothing else
}

func newPage() page {
	return page{
		html: []byte(strings.NewReplacer(
			"<style></style>", "<style>"+pageCSS+"</style>",
			"<script></script>", "<script>"+pageJS+"</script>",
		).Replace(pageHTML)),
		policy: "default-src 'none'; style-src " + hashSource(pageCSS) + "; script-src " + hashSource(pageJS) +
			"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
	}
}

func (p page) reply(status int) reply { return reply{status, "text/html; charset=utf-8", p.html} }

// hashSource hashes text as a browser does, after its parser has turned the line
// ends of a Windows checkout into line feeds.
func hashSource(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
