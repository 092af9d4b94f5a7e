package outbox

import (
	"fmt"
	"strings"
)

// Dialect is a kind of database.
type Dialect string

// The dialects.
const (
	PostgreSQL Dialect = "postgresql"
	MySQL      Dialect = "mysql" // 8 or later, or MariaDB 10.6 or later
	SQLite     Dialect = "sqlite"
)

// A dialect holds what differs between databases. The strings with verbs are formats.
type dialect struct {
	quoteMark string
	create    string // the outbox, by its name

	// For triggers.
	insert  string
	text    string // a column's value as text
	changed string // whether an update changed a column, whatever its type and collation
	concat  func(texts []string) string
	dual    string // what SELECT needs before WHERE when it has no table
	trigger func(d *dialect, name, table, event, body string) []string

	// For polling. The writes take their ids as one JSON array, since drivers keep
	// a prepared statement for each text.
	now     string // Unix seconds
	param   string
	planner string // if set, precedes each query in a transaction
	mark    string // sets "delivered", by the outbox's name and the time
	delete  string
}

const mysqlRowsByID = "JSON_TABLE(?, '$[*]' COLUMNS (id BIGINT PATH '$')) j STRAIGHT_JOIN %s o FORCE INDEX (PRIMARY) ON o.id = j.id"

var dialects = map[Dialect]*dialect{
	PostgreSQL: {
		quoteMark: `"`,
		create:    createTable("BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "TEXT"),
		insert:    "INSERT",
		text:      "%s::text",
		changed:   `OLD.%[1]s::text COLLATE "C" IS DISTINCT FROM NEW.%[1]s::text`,
		concat:    concatWithPipes,
		trigger:   functionTrigger,
		now:       "extract(epoch FROM now())::bigint",
		param:     "$1",
		// The table goes from empty to huge in one commit. A plan from its statistics
		// would then read all of it for each batch.
		planner: "SELECT set_config(name, 'off', true) FROM unnest('{enable_seqscan,enable_bitmapscan,enable_sort,jit}'::text[]) name",
		mark:    "UPDATE %s SET delivered = %s WHERE id = ANY (translate($1, '[]', '{}')::bigint[])",
		delete:  "DELETE FROM %s WHERE id = ANY (translate($1, '[]', '{}')::bigint[])",
	},
	MySQL: {
		quoteMark: "`",
		create:    createTable("BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY", "LONGTEXT") + " ENGINE = InnoDB CHARACTER SET utf8mb4",
		insert:    "INSERT IGNORE", // or a value that is not text would fail the user's write
		text:      "CONVERT(%s USING utf8mb4)",
		changed:   "NOT (CAST(OLD.%[1]s AS BINARY) <=> CAST(NEW.%[1]s AS BINARY))",
		concat:    func(texts []string) string { return "CONCAT(" + strings.Join(texts, ", ") + ")" },
		dual:      " FROM DUAL",
		trigger:   plainTrigger,
		now:       "UNIX_TIMESTAMP()",
		param:     "?",
		// Given IN, the planner may scan the table, and so wait for the rows of every open transaction.
		mark:   "UPDATE " + mysqlRowsByID + " SET o.delivered = %s",
		delete: "DELETE o FROM " + mysqlRowsByID,
	},
	SQLite: {
		quoteMark: `"`,
		create:    createTable("INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT"), // never reuses an id
		insert:    "INSERT",
		text:      "CAST(%s AS TEXT)",
		changed:   "OLD.%[1]s COLLATE BINARY IS NOT NEW.%[1]s",
		concat:    concatWithPipes,
		trigger:   plainTrigger,
		now:       "CAST(strftime('%s', 'now') AS INTEGER)",
		param:     "?",
		mark:      "UPDATE %s SET delivered = %s WHERE id IN (SELECT value FROM json_each(?))",
		delete:    "DELETE FROM %s WHERE id IN (SELECT value FROM json_each(?))",
	},
}

// The unique constraint is the index by which instances poll. Unlike CREATE
// INDEX, it is written alike everywhere.
func createTable(idType, textType string) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %%s (
	id          %[1]s,
	tag         %[2]s,
	filter_name %[2]s,
	filter_id   %[2]s,
	delivered   BIGINT NOT NULL DEFAULT 0,
	UNIQUE (delivered, id)
)`, idType, textType)
}

// plainTrigger makes a trigger in its table's schema.
func plainTrigger(d *dialect, name, table, event, body string) []string {
	name = d.quote(name)
	if schema, _, ok := strings.Cut(table, "."); ok {
		name = d.quote(schema) + "." + name
	}
	return []string{
		"DROP TRIGGER IF EXISTS " + name,
		fmt.Sprintf("CREATE TRIGGER %s AFTER %s ON %s FOR EACH ROW\nBEGIN\n%sEND", name, event, d.quoteTable(table), body),
	}
}

// functionTrigger pins the search path, since a writer's own may lack the outbox.
// It then spells the path out, because "$user" in it would be the writer.
func functionTrigger(d *dialect, name, table, event, body string) []string {
	name, table = d.quote(name), d.quoteTable(table)
	return []string{
		fmt.Sprintf("CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$\nBEGIN\n%s\tRETURN NULL;\nEND $$", name, body),
		fmt.Sprintf("DO $$ BEGIN EXECUTE %s || quote_ident(current_schema()); END $$", literal("ALTER FUNCTION "+name+"() SET search_path = ")),
		fmt.Sprintf("DROP TRIGGER IF EXISTS %s ON %s", name, table),
		fmt.Sprintf("CREATE TRIGGER %[1]s AFTER %s ON %s FOR EACH ROW EXECUTE FUNCTION %[1]s()", name, event, table),
	}
}

func concatWithPipes(texts []string) string { return strings.Join(texts, " || ") }

func (d *dialect) quote(name string) string { return enclose(name, d.quoteMark) }

func (d *dialect) quoteTable(name string) string {
	if schema, table, ok := strings.Cut(name, "."); ok {
		return d.quote(schema) + "." + d.quote(table)
	}
	return d.quote(name)
}

func literal(text string) string { return enclose(text, "'") }

func enclose(text, mark string) string {
	return mark + strings.ReplaceAll(text, mark, mark+mark) + mark
}
