package loader_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/loader"
	"github.com/breakwater/breakwater/middleware"
)

type Product struct {
	Name       string
	PriceCents int64
}

type catalog map[int64]Product

func (c catalog) Product(_ context.Context, id int64) (Product, error) {
	fmt.Println("query", id)
	p, ok := c[id]
	if !ok {
		return p, loader.ErrNotFound
	}
	return p, nil
}

func (c catalog) Products(_ context.Context, ids []int64) (map[int64]Product, error) {
	fmt.Println("query", ids)
	found := map[int64]Product{}
	for _, id := range ids {
		if p, ok := c[id]; ok {
			found[id] = p
		}
	}
	return found, nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, db := context.Background(), catalog{42: {"Anchor", 1999}, 43: {"Buoy", 500}}
	guard, err := middleware.New(middleware.Config{Name: "shop"})
	check(err)
	defer guard.Close()
	database, err := breaker.New(breaker.Config{MaxConcurrent: 16})
	check(err)

	products, err := loader.New(guard, "product", loader.Config[int64, Product]{
		Load:     db.Product,  // func(context.Context, int64) (Product, error)
		LoadMany: db.Products, // func(context.Context, []int64) (map[int64]Product, error)
		TTL:      30 * time.Minute,
		Breaker:  database,
	})
	check(err)

	p, err := products.Get(ctx, 42)
	check(err)

	found, err := products.GetMany(ctx, []int64{42, 43, 44}) // one query, for those that are not cached
	check(err)

	err = products.Invalidate(ctx, 42) // after the commit; on every instance
	check(err)
	fmt.Println(p, found)
	// Output:
	// query 42
	// query [43 44]
	// {Anchor 1999} map[42:{Anchor 1999} 43:{Buoy 500}]
}

// A value that is built from others ends with any of them.
func Example_nested() {
	ctx, db := context.Background(), catalog{42: {"Anchor", 1999}, 43: {"Buoy", 500}}
	guard, err := middleware.New(middleware.Config{Name: "shop"})
	check(err)
	defer guard.Close()

	byID, err := loader.New(guard, "product", loader.Config[int64, Product]{Load: db.Product, TTL: 30 * time.Minute})
	check(err)

	p, err := byID.Get(ctx, 42) // for any code, logged in or not; the same protection, and the same tag
	check(err)

	labels, err := loader.New(guard, "label", loader.Config[int64, string]{
		TTL: time.Hour,
		Load: func(ctx context.Context, id int64) (string, error) {
			p, err := byID.Get(ctx, id) // with this ctx, the label ends when the product does
			return fmt.Sprintf("%s, %d cents", p.Name, p.PriceCents), err
		},
	})
	check(err)

	fmt.Println(labels.Get(ctx, 42))
	db[42] = Product{p.Name, 2499}
	check(byID.Invalidate(ctx, 42))
	fmt.Println(labels.Get(ctx, 42))
	// Output:
	// query 42
	// Anchor, 1999 cents <nil>
	// query 42
	// Anchor, 2499 cents <nil>
}
