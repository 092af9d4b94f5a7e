package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/breakwater/breakwater/internal/core"
)

// Watch says what a change to a table's rows means for the cache. A table may
// have several. Spell names as the database stores them, without quotes.
type Watch struct {
	// Table is "table" or, but for SQLite, "schema.table". With a schema here,
	// MySQL needs one in [Config.Table] too. Required.
	Table string

	// Tags are invalidated when a row is inserted, updated or deleted. Each
	// {column} stands for the row's value, both before and after an update:
	// "product:{id}". A tag is left out where one of its columns is NULL.
	Tags []string
	// Columns limits the updates that count to those that change one of these, or
	// a column that Tags names. Default: every update counts.
	Columns []string

	// Filter names an existence filter, and ID the column whose new values it is given.
	Filter, ID string
}

var (
	tagPattern   = regexp.MustCompile(`^(?:[^{},]|\{[^{},]+\})+$`)
	bracePattern = regexp.MustCompile(`[{}]`)
)

// check's errors start with the name of a field.
func (w Watch) check(config Config) error {
	if err := cmp.Or(checkTable(w.Table), config.checkReach(w.Table)); err != nil {
		return fmt.Errorf("Table: %w", err)
	}
	switch {
	case (w.Filter == "") != (w.ID == ""):
		return errors.New("Filter and ID: give both, or neither")
	case w.Filter != "" && core.CheckName(w.Filter) != nil:
		return fmt.Errorf("Filter: %w", core.CheckName(w.Filter))
	case w.Filter == "" && len(w.Tags) == 0:
		return errors.New("Tags: give some, or a Filter and its ID")
	}
	for _, tag := range w.Tags {
		if !tagPattern.MatchString(strings.TrimSpace(tag)) {
			return fmt.Errorf(`Tags: %q is not a tag; write one like "product:{id}", without commas`, tag)
		}
	}
	for _, text := range slices.Concat(w.Tags, w.columns()) {
		if err := checkText(strings.TrimSpace(text)); err != nil {
			return fmt.Errorf("Tags, Columns or ID: %w", err)
		}
	}
	return nil
}

// columns returns every column that the watch names.
func (w Watch) columns() []string {
	columns := slices.Concat(tagColumns(w.Tags...), w.Columns)
	if w.ID != "" {
		columns = append(columns, w.ID)
	}
	return columns
}

// splitTag returns text and column names by turns, starting with text.
func splitTag(tag string) []string { return bracePattern.Split(strings.TrimSpace(tag), -1) }

func tagColumns(tags ...string) (columns []string) {
	for _, tag := range tags {
		for i, part := range splitTag(tag) {
			if i%2 == 1 {
				columns = append(columns, part)
			}
		}
	}
	return columns
}

func checkTable(name string) error {
	if parts := strings.Split(name, "."); len(parts) > 2 || slices.Contains(parts, "") {
		return fmt.Errorf(`%q is not a table's name; write "table" or "schema.table"`, name)
	}
	return checkText(name)
}

// checkText refuses what quoting cannot make safe: a backslash means what a
// server's settings say, and $$ ends a PostgreSQL function.
func checkText(text string) error {
	if text == "" || strings.Contains(text, `\`) || strings.Contains(text, "$$") || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%q is empty, or has a backslash, $$ or a control character", text)
	}
	return nil
}
