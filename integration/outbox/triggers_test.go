package outbox_test

import (
	"database/sql"
	"slices"
	"strings"
	"testing"

	"github.com/breakwater/breakwater/store/outbox"
)

// wantRows runs a statement, and checks the tags and "filter+id"s that it leaves.
func (db *database) wantRows(statement string, args []any, want ...string) {
	db.tb.Helper()
	db.exec("DELETE FROM breakwater_outbox")
	db.exec(statement, args...)
	rows, err := db.Query("SELECT tag, filter_name, filter_id FROM breakwater_outbox")
	must(db.tb, err)
	defer rows.Close()
	var got []string
	for rows.Next() {
		var tag, filter, id sql.NullString
		must(db.tb, rows.Scan(&tag, &filter, &id))
		if tag.Valid {
			got = append(got, tag.String)
		}
		if id.Valid {
			got = append(got, filter.String+"+"+id.String)
		}
	}
	must(db.tb, rows.Err())
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		db.tb.Errorf("%s left %q, want %q", statement, got, want)
	}
}

func TestTriggersNameOldAndNewValues(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, db *database) {
		db.exec("CREATE TABLE items (id BIGINT PRIMARY KEY, kind VARCHAR(20), price INT, stock INT)")
		for range 2 { // the second replaces the first
			db.watch(
				outbox.Watch{Table: "items", Tags: []string{"item:{id}", " kind:{kind}:all "}, Columns: []string{"price"}, Filter: "ids", ID: "id"},
				outbox.Watch{Table: "items", Tags: []string{"list"}, Columns: []string{"id"}},
			)
		}
		db.wantRows("INSERT INTO items VALUES (7, 'a', 1, 1)", nil, "item:7", "kind:a:all", "list", "ids+7")
		db.wantRows("UPDATE items SET stock = 2", nil)
		db.wantRows("UPDATE items SET price = 2", nil, "item:7", "kind:a:all")
		db.wantRows("UPDATE items SET price = NULL", nil, "item:7", "kind:a:all")
		db.wantRows("UPDATE items SET kind = 'A'", nil, "item:7", "kind:a:all", "kind:A:all")
		db.wantRows("UPDATE items SET kind = NULL", nil, "item:7", "kind:A:all")
		db.wantRows("UPDATE items SET id = 8", nil, "item:7", "item:8", "list", "ids+8")
		db.wantRows("DELETE FROM items", nil, "item:8", "list")

		db.watch(outbox.Watch{Table: "items", Filter: "ids", ID: "id"})
		db.wantRows("INSERT INTO items (id) VALUES (9)", nil, "ids+9")
		db.wantRows("DELETE FROM items", nil)
	})
}

func TestNamesAreQuotedAndValuesStayData(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, db *database) {
		// exec turns the doubled quote mark into MySQL's.
		mark := `"`
		if db.dialect == outbox.MySQL {
			mark = "`"
		}
		long := strings.Repeat("é", 22)
		table := `"Order ""x""; %s'` + long + `"`
		db.exec("CREATE TABLE " + table + ` ("select" VARCHAR(200), "it's ""%d" VARCHAR(200))`)
		db.watch(outbox.Watch{
			Table:  "Order " + mark + "x" + mark + "; %s'" + long,
			Tags:   []string{`o'; --%s?$1:{select}`},
			Filter: "ids", ID: "it's " + mark + "%d",
		})
		const value = `'); DROP TABLE products; -- \ {id} 商品🙂`
		db.wantRows("INSERT INTO "+table+" VALUES ($1, 'x')", []any{value}, "o'; --%s?$1:"+value, "ids+x")
		db.wantRows("UPDATE products SET name = 'still here' WHERE id = 1", nil, "product:1")
	})
}

func TestAMisspeltColumnFailsTheMigrationAndNotTheWrites(t *testing.T) {
	onEach(t, engines, func(t *testing.T, db *database) {
		err := db.migrate(db.config(), outbox.Watch{Table: "products", Tags: []string{"product:{idd}"}})
		if err == nil || !strings.Contains(strings.Split(err.Error(), " in:\n")[0], "idd") {
			t.Errorf("the migration gave %v", err)
		}
		db.wantRows("UPDATE products SET name = 'new' WHERE id = 1", nil, "product:1")
	})
}

func TestNoValueFailsAWrite(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, db *database) {
		types := map[outbox.Dialect]string{
			outbox.SQLite:     "(bytes BLOB, doc TEXT, body TEXT)",
			outbox.PostgreSQL: "(bytes BYTEA, doc JSON, body TEXT)",
			outbox.MySQL:      "(bytes BINARY(4), doc JSON, body LONGTEXT CHARACTER SET latin1)",
		}
		db.exec("CREATE TABLE odd " + types[db.dialect])
		db.watch(outbox.Watch{Table: "odd", Tags: []string{"{bytes}", "商:{body}"}, Columns: []string{"doc"}})
		db.exec("INSERT INTO odd (bytes) VALUES ($1)", []byte{0xff, 0, 0xc3, 0x28})
		db.exec("UPDATE odd SET doc = '{}', body = $1", strings.Repeat("é", 100_000))
		db.start(nil)
		db.awaitDelivery()
	})
}

func TestTwoApplicationsWatchOneTable(t *testing.T) {
	onEach(t, engines, func(t *testing.T, db *database) {
		second := outbox.Config{Dialect: db.dialect, Table: "Second outbox"}
		must(t, db.migrate(second, outbox.Watch{Table: "products", Tags: []string{"other:{id}"}}))
		in := db.start(nil)
		must(t, outbox.Start(in.Guard, in.pool, second))
		if err := outbox.Start(in.Guard, in.pool, second); err == nil {
			t.Error("one outbox is polled twice")
		}
		in.want("/products/1", "old")
		before := in.get("/other/1")
		db.exec("UPDATE products SET name = 'new'")
		in.await("/products/1", "new")
		eventually(t, "the second outbox", func() bool { return in.get("/other/1") != before })
	})
}

func TestSQLiteWritesSurviveAWatchOfAnAttachedDatabase(t *testing.T) {
	db := newBareDatabase(t, sqlite)
	db.SetMaxOpenConns(1)
	db.exec("ATTACH ':memory:' AS other; CREATE TABLE other.items (id INT)")
	if db.migrate(db.config(), outbox.Watch{Table: "other.items", Tags: []string{"item:{id}"}}) == nil {
		t.Error("the migration passed, though its triggers cannot reach the outbox")
	}
	db.exec("INSERT INTO other.items VALUES (1)")
}
