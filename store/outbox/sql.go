package outbox

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// SQL returns the statements that create the outbox and the triggers of the
// watched tables, or an error that names the wrong setting. Run them in order,
// one at a time. They can be run again, and then replace the triggers of those
// tables, so give all the watches of a table together.
func SQL(config Config, watches ...Watch) ([]string, error) {
	outbox, err := config.resolve()
	if err != nil {
		return nil, err
	}
	var tables []string
	byTable := map[string][]Watch{}
	for i, w := range watches {
		if err := w.check(config); err != nil {
			return nil, fmt.Errorf("outbox: watches[%d].%w", i, err)
		}
		if byTable[w.Table] == nil {
			tables = append(tables, w.Table)
		}
		byTable[w.Table] = append(byTable[w.Table], w)
	}

	statements := []string{fmt.Sprintf(outbox.create, outbox.quoted)}
	for _, name := range tables {
		statements = append(statements, outbox.triggers(name, byTable[name])...)
	}
	return statements, nil
}

func (t table) triggers(watched string, watches []Watch) []string {
	var onInsert, onUpdate, onDelete string
	selected := []string{"1"}
	for _, w := range watches {
		var counts string
		if len(w.Columns) > 0 {
			counts = t.anyChanged(slices.Concat(w.Columns, tagColumns(w.Tags...)))
		}
		for _, tag := range w.Tags {
			before, after := t.tagOf("OLD", tag), t.tagOf("NEW", tag)
			onInsert += t.record("tag", after, "")
			onDelete += t.record("tag", before, "")
			onUpdate += t.record("tag", after, counts)
			if before != after {
				onUpdate += t.record("tag", before, t.anyChanged(tagColumns(tag)))
			}
		}
		if w.Filter != "" {
			values := literal(w.Filter) + ", " + t.valueOf("NEW", w.ID)
			onInsert += t.record("filter_name, filter_id", values, "")
			onUpdate += t.record("filter_name, filter_id", values, t.anyChanged([]string{w.ID}))
		}
		for _, column := range w.columns() {
			selected = append(selected, "t."+t.quote(column))
		}
	}
	if onDelete == "" { // a body cannot be empty
		onDelete = t.record("tag", "NULL", "1 = 0")
	}
	return slices.Concat(
		// Without this, a misspelt column would fail every write instead of the migration.
		[]string{fmt.Sprintf("SELECT %s FROM %s t WHERE 1 = 0", strings.Join(selected, ", "), t.quoteTable(watched))},
		t.trigger(t.dialect, t.triggerName(watched, "insert"), watched, "INSERT", onInsert),
		t.trigger(t.dialect, t.triggerName(watched, "update"), watched, "UPDATE", onUpdate),
		t.trigger(t.dialect, t.triggerName(watched, "delete"), watched, "DELETE", onDelete),
	)
}

// record returns a line of a trigger's body. The condition may be empty.
func (t table) record(columns, values, condition string) string {
	if condition == "" {
		return fmt.Sprintf("\t%s INTO %s (%s) VALUES (%s);\n", t.insert, t.quoted, columns, values)
	}
	return fmt.Sprintf("\t%s INTO %s (%s) SELECT %s%s WHERE %s;\n", t.insert, t.quoted, columns, values, t.dual, condition)
}

// tagOf returns the expression for a tag of the row OLD or NEW.
func (d *dialect) tagOf(row, tag string) string {
	var texts []string
	for i, part := range splitTag(tag) {
		if i%2 == 1 {
			texts = append(texts, d.valueOf(row, part))
		} else if part != "" {
			texts = append(texts, literal(part))
		}
	}
	return d.concat(texts)
}

func (d *dialect) valueOf(row, column string) string {
	return fmt.Sprintf(d.text, row+"."+d.quote(column))
}

func (d *dialect) anyChanged(columns []string) string {
	var conditions []string
	for _, column := range slices.Compact(slices.Sorted(slices.Values(columns))) {
		conditions = append(conditions, fmt.Sprintf(d.changed, d.quote(column)))
	}
	return strings.Join(conditions, " OR ")
}

// triggerName ends in a digest of the names, so that it is unique even when cut
// to the 63 bytes that PostgreSQL keeps.
func (t table) triggerName(watched, event string) string {
	name := "breakwater_" + strings.ReplaceAll(watched, ".", "_")
	digest := sha256.Sum256([]byte(t.name + "\x00" + watched))
	return fmt.Sprintf("%s_%s_%x", strings.ToValidUTF8(name[:min(len(name), 47)], ""), event, digest[:4])
}
