package filter_test

import (
	"context"
	"fmt"
	"iter"
	"log"

	"github.com/breakwater/breakwater/middleware"
	"github.com/breakwater/breakwater/store/filter"
)

func Example() {
	guard, err := middleware.New(middleware.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	ids, err := guard.Filter("product-ids", filter.Config{
		Capacity: 200_000,
		Scan: func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) {
				for _, id := range []string{"1", "2", "3"} { // SELECT id FROM products
					if !yield(id, nil) {
						return
					}
				}
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()

	// Waiting is optional: until the filter is filled, every id passes.
	ctx := context.Background()
	if err := ids.Wait(ctx); err != nil {
		log.Print(err)
	}
	fmt.Println(ids.MayContain("3"), ids.MayContain("7"))

	// After inserting product 7 and deleting product 3:
	if err := ids.Add(ctx, "7"); err != nil {
		log.Print(err)
	}
	if err := ids.Remove(ctx, "3"); err != nil {
		log.Print(err)
	}
	fmt.Println(ids.MayContain("3"), ids.MayContain("7"))
	// Output:
	// true false
	// false true
}
