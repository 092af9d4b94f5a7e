package outbox

import (
	"cmp"
	"fmt"
)

const defaultTable = "breakwater_outbox"

// Config says where the outbox is. Give [SQL] and [Start] the same one.
type Config struct {
	// Dialect is the kind of database. Required.
	Dialect Dialect

	// Table names the outbox, as "table" or "schema.table". Applications with
	// different middleware.Config.Name each need their own. Default "breakwater_outbox".
	Table string
}

func (c Config) resolve() (table, error) {
	t := table{dialect: dialects[c.Dialect], name: cmp.Or(c.Table, defaultTable)}
	if t.dialect == nil {
		return t, fmt.Errorf("outbox: Config.Dialect is %q; give outbox.PostgreSQL, outbox.MySQL or outbox.SQLite", c.Dialect)
	}
	if err := checkTable(t.name); err != nil {
		return t, fmt.Errorf("outbox: Config.Table: %w", err)
	}
	t.quoted = t.quoteTable(t.name)
	return t, nil
}
