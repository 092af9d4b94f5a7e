package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	batchSize    = 512
	queryTimeout = 5 * time.Second
	maxText      = 4096    // characters read of a tag or an id
	maxBacklog   = 100_000 // rows counted

	// A delivered row stays this long, for the instances that Redis does not reach.
	retention = 5 * time.Second
)

var (
	errRead  = errors.New("cannot read the table that outbox.SQL creates")
	errWrite = errors.New("cannot update or delete its rows")
)

// table is the outbox in the database. A row is pending until its column
// "delivered" holds the time at which Redis took it.
type table struct {
	*dialect
	name, quoted string
	db           *sql.DB
}

// A row has a tag, or an id for a filter, or both. NULL reads as empty.
type row struct {
	id                    int64
	tag, filter, filterID string
}

// pending returns the newest pending rows, so that no change waits behind an
// import. It takes no cursor, since ids commit out of order.
func (t table) pending(ctx context.Context) ([]row, error) {
	return t.read(ctx, "delivered < 1 ORDER BY delivered DESC, id DESC") // only one index has this order
}

// before returns the rows that precede an id, delivered or not, newest first.
func (t table) before(ctx context.Context, id int64) ([]row, error) {
	return t.read(ctx, "id < "+t.param+" ORDER BY id DESC", id)
}

func (t table) expired(ctx context.Context) ([]row, error) {
	return t.read(ctx, fmt.Sprintf("delivered > 0 AND delivered < %s - %d ORDER BY delivered", t.now, retention/time.Second))
}

func (t table) markDelivered(ctx context.Context, rows []row) error {
	return t.write(ctx, fmt.Sprintf(t.mark, t.quoted, t.now), rows)
}

func (t table) remove(ctx context.Context, rows []row) error {
	return t.write(ctx, fmt.Sprintf(t.delete, t.quoted), rows)
}

func (t table) backlog(ctx context.Context) (n int, err error) {
	query := fmt.Sprintf("SELECT count(*) FROM (SELECT 1 FROM %s WHERE delivered = 0 LIMIT %d) t", t.quoted, maxBacklog)
	err = t.run(ctx, func(ctx context.Context, db querier) error { return db.QueryRowContext(ctx, query).Scan(&n) })
	return n, wrap(errRead, err)
}

func (t table) read(ctx context.Context, where string, args ...any) (rows []row, err error) {
	query := fmt.Sprintf("SELECT id, substr(tag, 1, %[1]d), substr(filter_name, 1, %[1]d), substr(filter_id, 1, %[1]d) FROM %s WHERE %s LIMIT %d",
		maxText, t.quoted, where, batchSize)
	err = t.run(ctx, func(ctx context.Context, db querier) error {
		result, err := db.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		defer result.Close()
		for result.Next() {
			var id int64
			var tag, filter, filterID sql.NullString
			if err := result.Scan(&id, &tag, &filter, &filterID); err != nil {
				return err
			}
			rows = append(rows, row{id, tag.String, filter.String, filterID.String})
		}
		return result.Err()
	})
	if err != nil {
		return nil, wrap(errRead, err)
	}
	return rows, nil
}

// write names its rows one by one. A range could include a row that committed after it was read.
func (t table) write(ctx context.Context, statement string, rows []row) error {
	if len(rows) == 0 {
		return nil
	}
	ids := make([]string, len(rows))
	for i, r := range rows {
		ids[i] = strconv.FormatInt(r.id, 10)
	}
	return wrap(errWrite, t.run(ctx, func(ctx context.Context, db querier) error {
		_, err := db.ExecContext(ctx, statement, "["+strings.Join(ids, ",")+"]")
		return err
	}))
}

// A querier is a pool or a transaction.
type querier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

// run gives a query its deadline, and the planner's settings.
func (t table) run(ctx context.Context, query func(context.Context, querier) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if t.planner == "" {
		return query(ctx, t.db)
	}
	tx, err := t.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	if _, err = tx.ExecContext(ctx, t.planner); err == nil {
		err = query(ctx, tx)
	}
	if err != nil {
		_ = tx.Rollback() // err is the one worth telling
		return err
	}
	return tx.Commit()
}

func wrap(kind, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", kind, err)
}
