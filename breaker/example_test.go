package breaker_test

import (
	"fmt"
	"log"
	"time"

	"github.com/breakwater/breakwater/breaker"
)

// A breaker sized for a database pool of 32 connections.
func ExampleNew() {
	database, err := breaker.New(breaker.Config{
		MaxConcurrent:  32,
		LoadsPerSecond: 400,
		Timeout:        time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(database.Stats().Capacity)
	// Output: 32
}
