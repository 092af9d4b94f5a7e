package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	_ "modernc.org/sqlite" // the driver
)

const (
	poolSize   = 32
	queryDelay = 20 * time.Millisecond
)

// database is a pool over products with ids from 1 to rows, about 1 KiB each.
type database struct {
	*sql.DB
	rows  int
	query string // for PostgreSQL, which then takes the time itself
}

func openDatabase(ctx context.Context, dir string, rows int) (*database, error) {
	db, err := sql.Open("sqlite", filepath.Join(dir, "products.db"))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	_, err = db.ExecContext(ctx, `
		CREATE TABLE products (id INTEGER PRIMARY KEY, description TEXT NOT NULL);
		WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
		INSERT INTO products SELECT id, printf('%.970c', 'x') FROM ids`, rows)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("seeding SQLite: %w", err), db.Close())
	}
	return &database{DB: db, rows: rows}, nil
}

// describe reads one product, and holds its connection for delay on top. A
// caller can give up while it waits for the pool, but not once it has a connection.
func (db *database) describe(ctx context.Context, id int, delay time.Duration) (description string, err error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if db.query != "" {
		var found sql.NullString
		if err = conn.QueryRowContext(context.WithoutCancel(ctx), db.query, id).Scan(&found); err == nil && !found.Valid {
			err = sql.ErrNoRows
		}
		return found.String, err
	}
	time.Sleep(delay)
	row := conn.QueryRowContext(context.WithoutCancel(ctx), `SELECT description FROM products WHERE id = ?`, id)
	err = row.Scan(&description)
	return description, err
}

// names is describe for the first 100 bytes of several products in SQLite.
func (db *database) names(ctx context.Context, ids []string, delay time.Duration) (map[string]string, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	time.Sleep(delay)
	rows, err := conn.QueryContext(context.WithoutCancel(ctx),
		`SELECT id, substr(description, 1, 100) FROM products WHERE id IN (SELECT value FROM json_each(?))`, "["+strings.Join(ids, ",")+"]")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names := map[string]string{}
	for rows.Next() {
		var id, name string
		if err := rows.Scan(&id, &name); err != nil {
			return nil, err
		}
		names[id] = name
	}
	return names, rows.Err()
}

// ids fills an existence filter.
func (db *database) ids(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		rows, err := db.QueryContext(ctx, `SELECT id FROM products`)
		if err != nil {
			yield("", err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var id int
			if err := rows.Scan(&id); !yield(strconv.Itoa(id), err) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield("", err)
		}
	}
}
