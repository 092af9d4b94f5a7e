package outbox_test

import (
	"database/sql"
	"fmt"
	"log"

	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/store/outbox"
)

// The statements are what users keep in their migrations, so every later
// release must go on reading this table.
func ExampleSQL() {
	statements, err := outbox.SQL(outbox.Config{Dialect: outbox.PostgreSQL},
		outbox.Watch{Table: "products", Tags: []string{"product:{id}"}, Filter: "product-ids", ID: "id"},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(statements[0])
	// Output:
	// CREATE TABLE IF NOT EXISTS "breakwater_outbox" (
	// 	id          BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	// 	tag         TEXT,
	// 	filter_name TEXT,
	// 	filter_id   TEXT,
	// 	delivered   BIGINT NOT NULL DEFAULT 0,
	// 	UNIQUE (delivered, id)
	// )
}

func ExampleStart() {
	db, err := sql.Open("pgx", "postgres:///shop")
	if err != nil {
		log.Fatal(err)
	}
	guard, err := middleware.New(middleware.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()

	err = outbox.Start(guard, db, outbox.Config{Dialect: outbox.PostgreSQL})
	if err != nil {
		log.Print(err)
	}
}
