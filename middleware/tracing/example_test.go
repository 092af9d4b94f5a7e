package tracing_test

import (
	"log"

	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/middleware/tracing"
)

func ExampleInstrument() {
	guard, err := middleware.New(middleware.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()

	tracing.Instrument(guard, tracing.Config{}) // uses the global TracerProvider
	// Output:
}
