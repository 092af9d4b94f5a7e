package main

import "context"

// A cartLine is a row of the database. In a request, a quantity of 0 removes it.
type cartLine struct {
	ProductID int64 `json:"product_id" validate:"required,min=1"`
	Quantity  int64 `json:"quantity" validate:"min=0,max=1000"`
}

type cartItem struct {
	Product  product `json:"product"`
	Quantity int64   `json:"quantity"`
}

type cart struct {
	Items      []cartItem `json:"items"`
	TotalCents int64      `json:"total_cents"`
}

// cartOf builds a personal page from products that all users share. Since they
// come through ctx, the cached page ends when any of them changes.
func (s *shop) cartOf(ctx context.Context, user string) (cart, error) {
	lines, err := s.db.cartLines(ctx, user)
	if err != nil {
		return cart{}, err
	}
	ids := make([]int64, len(lines))
	for i, line := range lines {
		ids[i] = line.ProductID
	}
	products, err := s.products.GetMany(ctx, ids)
	c := cart{Items: []cartItem{}}
	for _, line := range lines {
		if p, sold := products[line.ProductID]; sold {
			c.Items = append(c.Items, cartItem{p, line.Quantity})
			c.TotalCents += p.PriceCents * line.Quantity
		}
	}
	return c, err
}

// putInCart sets the quantity of one product.
func (s *shop) putInCart(ctx context.Context, user string, line cartLine) (cart, error) {
	if _, err := s.products.Get(ctx, line.ProductID); err != nil && line.Quantity > 0 {
		return cart{}, missing(err)
	}
	if err := s.db.setCartLine(ctx, user, line); err != nil {
		return cart{}, err
	}
	return s.cartOf(ctx, user)
}
