package outbox

import (
	"regexp"
	"slices"
	"strings"

	"github.com/breakwater/breakwater/internal/core"
	"github.com/breakwater/breakwater/internal/existence"
	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/tag"
)

// changes is what a batch of rows says.
type changes struct {
	tags []tag.Tag           // each once
	ids  map[string][]string // by filter
}

func changesOf(rows []row) changes {
	c := changes{ids: map[string][]string{}}
	for _, r := range rows {
		for _, name := range spellings(strings.TrimSpace(r.tag)) {
			c.tags = append(c.tags, tag.Named(name))
		}
		if r.filterID != "" && core.CheckName(r.filter) == nil {
			c.ids[r.filter] = append(c.ids[r.filter], spellings(r.filterID)...)
		}
	}
	slices.Sort(c.tags)
	c.tags = slices.Compact(c.tags)
	return c
}

// messages puts the ids first, so that a reloaded listing links to no hidden row.
func (c changes) messages() (messages []fleet.Message) {
	for filter, ids := range c.ids {
		messages = append(messages, existence.Additions(filter, ids)...)
	}
	return append(messages, fleet.Invalidations(c.tags)...)
}

// foldable matches a UUID or a number.
var foldable = regexp.MustCompile(`[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|\d+`)

// spellings returns text as the database has it, and as the rules UUID and Int
// would write it, if that differs. A row cannot tell which rule its parameter
// has, and one spelling too many is harmless.
func spellings(text string) []string {
	if text == "" {
		return nil
	}
	folded := foldable.ReplaceAllStringFunc(text, func(value string) string {
		if strings.Contains(value, "-") {
			return strings.ToLower(value)
		}
		last := len(value) - 1
		return strings.TrimLeft(value[:last], "0") + value[last:]
	})
	return slices.Compact([]string{text, folded})
}
