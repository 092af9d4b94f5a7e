package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"strconv"
	"time"

	_ "modernc.org/sqlite" // the driver
)

const (
	poolSize   = 32
	queryDelay = 20 * time.Millisecond
)

// database is a SQLite file of products with ids from 1 to rows, about 1 KiB each.
type database struct {
	*sql.DB
	rows int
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
	time.Sleep(delay)
	row := conn.QueryRowContext(context.WithoutCancel(ctx), `SELECT description FROM products WHERE id = ?`, id)
	err = row.Scan(&description)
	return description, err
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
