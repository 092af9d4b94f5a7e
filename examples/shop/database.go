package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"iter"
	"net/url"

	_ "modernc.org/sqlite" // the driver

	"github.com/breakwater/breakwater/store/outbox"
)

const (
	seededProducts = 100_000
	connections    = 16
)

// AUTOINCREMENT never reuses an id, so one that left the filter stays gone.
const schema = `
CREATE TABLE IF NOT EXISTS products (
	id          INTEGER PRIMARY KEY AUTOINCREMENT,
	name        TEXT NOT NULL,
	price_cents INTEGER NOT NULL,
	stock       INTEGER NOT NULL DEFAULT 100
);
CREATE TABLE IF NOT EXISTS orders (
	id         INTEGER PRIMARY KEY,
	user       TEXT NOT NULL,
	product_id INTEGER NOT NULL,
	quantity   INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS orders_by_user ON orders (user);
CREATE TABLE IF NOT EXISTS users (
	name      TEXT PRIMARY KEY,
	suspended INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS cart_lines (
	user       TEXT NOT NULL,
	product_id INTEGER NOT NULL,
	quantity   INTEGER NOT NULL,
	PRIMARY KEY (user, product_id)
);`

// seed fills a table that has never had a row.
const seed = `
WITH RECURSIVE n(id) AS (
	SELECT 1 WHERE NOT EXISTS (SELECT * FROM sqlite_sequence WHERE name = 'products')
	UNION ALL SELECT id + 1 FROM n WHERE id < ?
)
INSERT INTO products (id, name, price_cents) SELECT id, 'Product ' || id, 199 + id % 100 * 100 FROM n`

var outboxConfig = outbox.Config{Dialect: outbox.SQLite}

// addOutbox has triggers tell the cache of changes to products, whoever makes them.
func addOutbox(tx *sql.Tx) error {
	statements, err := outbox.SQL(outboxConfig,
		outbox.Watch{Table: "products", Filter: "product-ids", ID: "id"},
		// The stock is not part of a product's response.
		outbox.Watch{Table: "products", Tags: []string{"product:{id}"}, Columns: []string{"name", "price_cents"}},
		// Pages shift only when a product comes or goes.
		outbox.Watch{Table: "products", Tags: []string{"listing"}, Columns: []string{"id"}},
		outbox.Watch{Table: "users", Tags: []string{"user:{name}"}},
	)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err := tx.Exec(statement); err != nil {
			return err
		}
	}
	return nil
}

// database is the origin. Its queries know nothing of the cache.
type database struct{ *sql.DB }

func openDatabase(path string) (*database, error) {
	pool, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=synchronous(normal)")
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(connections + 2) // one for the filter's scan, and one for the outbox
	pool.SetMaxIdleConns(connections + 2)
	db := &database{pool}

	err = db.transact(context.Background(), func(tx *sql.Tx) error {
		if _, err := tx.Exec(schema); err != nil {
			return err
		}
		if _, err := tx.Exec(seed, seededProducts); err != nil {
			return err
		}
		return addOutbox(tx)
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	// This is refused while another instance is starting, which then does it for both.
	_, _ = db.Exec(`PRAGMA journal_mode = WAL`)
	return db, nil
}

// productIDs is the filter's scan. It must yield an error if it cannot finish.
func (db *database) productIDs(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		rows, err := db.QueryContext(ctx, `SELECT id FROM products`)
		if err != nil {
			yield("", err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var id string
			if err := rows.Scan(&id); !yield(id, err) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield("", err)
		}
	}
}

func (db *database) product(ctx context.Context, id int64) (product, error) {
	p := product{ID: id}
	err := db.QueryRowContext(ctx, `SELECT name, price_cents FROM products WHERE id = ?`, id).Scan(&p.Name, &p.PriceCents)
	return p, missing(err)
}

func (db *database) products(ctx context.Context, after, limit int64) (page, error) {
	rows, err := db.QueryContext(ctx, `SELECT id, name, price_cents FROM products WHERE id > ? ORDER BY id LIMIT ?`,
		after, cmp.Or(limit, defaultPageSize))
	if err != nil {
		return nil, err
	}
	return collect(rows, func(p *product) error { return rows.Scan(&p.ID, &p.Name, &p.PriceCents) })
}

func (db *database) productsByID(ctx context.Context, ids []int64) (map[int64]product, error) {
	list, _ := json.Marshal(ids) // numbers always can be
	rows, err := db.QueryContext(ctx, `SELECT id, name, price_cents FROM products WHERE id IN (SELECT value FROM json_each(?))`, string(list))
	if err != nil {
		return nil, err
	}
	all, err := collect(rows, func(p *product) error { return rows.Scan(&p.ID, &p.Name, &p.PriceCents) })
	found := make(map[int64]product, len(all))
	for _, p := range all {
		found[p.ID] = p
	}
	return found, err
}

func (db *database) insertProduct(ctx context.Context, in productInput) (product, error) {
	result, err := db.ExecContext(ctx, `INSERT INTO products (name, price_cents) VALUES (?, ?)`, in.Name, in.PriceCents)
	if err != nil {
		return product{}, err
	}
	id, err := result.LastInsertId()
	return product{id, in}, err
}

func (db *database) updateProduct(ctx context.Context, id int64, in productInput) (product, error) {
	return product{id, in}, changedProduct(db.ExecContext(ctx,
		`UPDATE products SET name = ?, price_cents = ? WHERE id = ?`, in.Name, in.PriceCents, id))
}

func (db *database) deleteProduct(ctx context.Context, id int64) error {
	return changedProduct(db.ExecContext(ctx, `DELETE FROM products WHERE id = ?`, id))
}

func (db *database) stock(ctx context.Context, id int64) (stock, error) {
	s := stock{ProductID: id}
	err := db.QueryRowContext(ctx, `SELECT stock FROM products WHERE id = ?`, id).Scan(&s.Available)
	return s, missing(err)
}

// user knows every name but a suspended user's, for which it returns sql.ErrNoRows.
func (db *database) user(ctx context.Context, name string) (u user, err error) {
	err = db.QueryRowContext(ctx, `SELECT ?1 WHERE NOT EXISTS (SELECT * FROM users WHERE name = ?1 AND suspended)`, name).Scan(&u.Name)
	return u, err
}

func (db *database) cartLines(ctx context.Context, user string) ([]cartLine, error) {
	rows, err := db.QueryContext(ctx, `SELECT product_id, quantity FROM cart_lines WHERE user = ? AND quantity > 0 ORDER BY product_id`, user)
	if err != nil {
		return nil, err
	}
	return collect(rows, func(l *cartLine) error { return rows.Scan(&l.ProductID, &l.Quantity) })
}

func (db *database) setCartLine(ctx context.Context, user string, line cartLine) error {
	_, err := db.ExecContext(ctx, `REPLACE INTO cart_lines VALUES (?, ?, ?)`, user, line.ProductID, line.Quantity)
	return err
}

// orders returns the user's latest orders.
func (db *database) orders(ctx context.Context, user string) ([]order, error) {
	rows, err := db.QueryContext(ctx, `SELECT id, product_id, quantity FROM orders WHERE user = ? ORDER BY id DESC LIMIT ?`,
		user, maxPageSize)
	if err != nil {
		return nil, err
	}
	return collect(rows, func(o *order) error { return rows.Scan(&o.ID, &o.ProductID, &o.Quantity) })
}

func (db *database) placeOrder(ctx context.Context, user string, in orderInput) (order, error) {
	o := order{orderInput: in}
	err := db.transact(ctx, func(tx *sql.Tx) error {
		var left int64
		err := tx.QueryRow(`UPDATE products SET stock = stock - ? WHERE id = ? RETURNING stock`, in.Quantity, in.ProductID).Scan(&left)
		switch {
		case err != nil:
			return missing(err)
		case left < 0:
			return errOutOfStock
		}
		return tx.QueryRow(`INSERT INTO orders (user, product_id, quantity) VALUES (?, ?, ?) RETURNING id`,
			user, in.ProductID, in.Quantity).Scan(&o.ID)
	})
	return o, err
}

func (db *database) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		_ = tx.Rollback() // err is the one worth telling
		return err
	}
	return tx.Commit()
}

func collect[T any](rows *sql.Rows, scan func(*T) error) ([]T, error) {
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var one T
		if err := scan(&one); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

func changedProduct(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); err != nil || n > 0 {
		return err
	}
	return errNoProduct
}

func missing(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return errNoProduct
	}
	return err
}
