package middleware

import (
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/breakwater/breakwater/internal/cachekey"
	"github.com/breakwater/breakwater/internal/capture"
	"github.com/breakwater/breakwater/internal/httpcache"
	"github.com/breakwater/breakwater/internal/tag"
)

const (
	maxTags      = 64  // of a policy, and of one answer's Cache-Tag
	maxTagLength = 256 // bytes
	maxEntryTags = 256 // with the implicit ones, and those of repeated parameters
)

// A template is a tag with parameters: text and names by turns, starting with text.
type template []string

var (
	templatePattern = regexp.MustCompile(`^(?:[^{},]|\{[^{},]+\})+$`)
	bracePattern    = regexp.MustCompile(`[{}]`)
)

// parseTemplates' errors start with an index, or a colon.
func parseTemplates(tags []string) (templates []template, err error) {
	if len(tags) > maxTags {
		return nil, fmt.Errorf(": %d are too many; keep at most %d", len(tags), maxTags)
	}
	for i, t := range tags {
		if len(t) > maxTagLength || !templatePattern.MatchString(t) {
			return nil, fmt.Errorf(`[%d]: %q is not a tag; write one like "product:{id}", without commas, in at most %d bytes`, i, t, maxTagLength)
		}
		templates = append(templates, bracePattern.Split(strings.TrimSpace(t), -1))
	}
	return templates, nil
}

// expand returns the template's tag for each value of its parameters, and so
// none if one is missing. Past the limit of an entry it stops.
func (q *request) expand(t template) []string {
	tags := []string{t[0]}
	for i := 1; i < len(t); i += 2 {
		values := q.params(t[i], nil)
		if len(values) == 0 && q.x.Route() == "" {
			q.p.warnOnce("a tag is left out because no route is known here; mount the pipeline on the route, not around the router",
				slog.String("parameter", t[i]))
		}
		var longer []string
		for _, prefix := range tags {
			for _, value := range values[:min(len(values), maxEntryTags+1-len(longer))] {
				longer = append(longer, prefix+value+t[i+1])
			}
		}
		tags = longer
	}
	return tags
}

// knownTags are what a read carries and a write invalidates, whatever the answer.
func (q *request) knownTags() []tag.Tag {
	tags := append(make([]tag.Tag, 0, 8), tag.Path(q.r.URL.Path))
	for _, path := range q.otherPaths() {
		tags = append(tags, tag.Path(path))
	}
	if q.p.cache != nil {
		for _, t := range q.p.cache.tags {
			names := q.expand(t)
			for _, name := range names {
				tags = append(tags, tag.Named(strings.TrimSpace(name)))
			}
			if len(names) > maxEntryTags { // some were left out, which a write must still reach
				tags = append(tags, tag.Pipeline(q.p.name))
			}
		}
	}
	return tags
}

// otherPaths returns the path as the client sent it, if middleware rewrote it,
// and with its parameters in canonical form, if they were not.
func (q *request) otherPaths() (paths []string) {
	path := q.r.URL.Path
	if sent := cachekey.SentPath(q.r); sent != path && sent != "" {
		if u, err := url.ParseRequestURI(sent); err == nil && u.Path != path {
			paths = append(paths, u.Path)
		}
	}
	canonical := path
	for _, v := range q.values {
		if sent, ok := q.x.PathValue(v.Name); ok && sent != v.Text {
			canonical = strings.TrimSuffix(strings.Replace(canonical+"/", "/"+sent+"/", "/"+v.Text+"/", 1), "/")
		}
	}
	if canonical != path {
		paths = append(paths, canonical)
	}
	return paths
}

// readTags are the tags of a read that are known before its load.
func (q *request) readTags() []tag.Tag {
	tags := append(q.knownTags(), tag.Pipeline(q.p.name))
	if e := q.p.exists; e.filter != nil {
		for _, id := range q.params(e.param, nil) {
			tags = append(tags, tag.Row(e.filter.Name(), id))
		}
	}
	return tags
}

// writtenTags are what a write's answer names: its Cache-Tag, and its locations on this host.
func (q *request) writtenTags(a capture.Answer) []tag.Tag {
	tags, _ := answerTags(a.Tags)
	h := httpcache.Header(a.Fields)
	base, host := q.r.URL, (&url.URL{Host: q.r.Host}).Hostname()
	if sent, err := url.ParseRequestURI(q.r.RequestURI); err == nil {
		base = sent
	}
	for _, location := range slices.Concat(h["Location"], h["Content-Location"]) {
		if u, err := base.Parse(location); err == nil && (u.Host == "" || strings.EqualFold(u.Hostname(), host)) {
			tags = append(tags, tag.Path(u.Path))
		}
	}
	return tags
}

// answerTags reads Cache-Tag, and reports whether it is within the limits.
func answerTags(lines []string) (tags []tag.Tag, fit bool) {
	fit = true
	for _, line := range lines {
		for name := range strings.SplitSeq(line, ",") {
			if name = strings.TrimSpace(name); name != "" {
				tags, fit = append(tags, tag.Named(name)), fit && len(name) <= maxTagLength
			}
		}
	}
	return tags, fit && len(tags) <= maxTags
}
