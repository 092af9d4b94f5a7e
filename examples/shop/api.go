package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/middleware"
)

const (
	defaultPageSize = 20
	maxPageSize     = 50 // a response may carry 64 tags
)

type productInput struct {
	Name       string `json:"name" validate:"required,max=200"`
	PriceCents int64  `json:"price_cents" validate:"min=0"`
}

type product struct {
	ID int64 `json:"id"`
	productInput
}

func (p product) url() string { return "/products/" + text(p.ID) }

type page []product

// tags is the page's Cache-Tag header.
func (p page) tags() string {
	tags := make([]string, len(p))
	for i, product := range p {
		tags[i] = "product:" + text(product.ID)
	}
	return strings.Join(tags, ",")
}

type stock struct {
	ProductID int64 `json:"product_id"`
	Available int64 `json:"available"`
}

type orderInput struct {
	ProductID int64 `json:"product_id" validate:"required,min=1"`
	Quantity  int64 `json:"quantity" validate:"required,min=1"`
}

type order struct {
	ID int64 `json:"id"`
	orderInput
}

// createProduct tells the filter of the new row, so that it can be read at once.
// The outbox alone would take a moment.
func (s *shop) createProduct(ctx context.Context, in productInput) (product, error) {
	p, err := s.db.insertProduct(ctx, in)
	if err == nil {
		logPending(s.ids.Add(ctx, text(p.ID)))
	}
	return p, err
}

// deleteProduct tells the filter, so that requests for the row stop there.
func (s *shop) deleteProduct(ctx context.Context, id int64) error {
	err := s.db.deleteProduct(ctx, id)
	if err == nil {
		logPending(s.ids.Remove(ctx, text(id)))
	}
	return err
}

// logPending notes a change that holds here, and is retried until Redis takes it.
func logPending(err error) {
	if err != nil {
		slog.Warn("the other instances have yet to hear of a change", "error", err)
	}
}

var (
	errNoProduct  = errors.New("there is no such product")
	errOutOfStock = errors.New("there are not that many in stock")
	errNoUser     = errors.New("say who you are, with Authorization: Bearer NAME")
)

// explain returns what a client is told of an error.
func explain(err error) (status int, message string) {
	switch {
	case errors.Is(err, errNoProduct):
		return http.StatusNotFound, err.Error()
	case errors.Is(err, errOutOfStock):
		return http.StatusConflict, err.Error()
	case errors.Is(err, errNoUser):
		return http.StatusUnauthorized, err.Error()
	case errors.Is(err, breaker.ErrOpen), errors.Is(err, breaker.ErrBusy), errors.Is(err, breaker.ErrTimeout), errors.Is(err, middleware.ErrDegraded):
		return http.StatusServiceUnavailable, "the shop is busy; try again in a moment"
	}
	slog.Error("a request failed", "error", err)
	return http.StatusInternalServerError, "something went wrong"
}

// number reads a parameter that the pipeline has validated. An absent one is 0.
func number(param string) int64 {
	n, _ := strconv.ParseInt(param, 10, 64)
	return n
}

// text is an id's canonical form, which the filter and the tags use.
func text(id int64) string { return strconv.FormatInt(id, 10) }
