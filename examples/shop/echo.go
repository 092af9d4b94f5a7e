package main

import (
	"net/http"

	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/breakwater/breakwater/adapters/echoguard"
)

func echoRouter(s *shop) http.Handler {
	h, router := echoHandlers{s}, echo.New()
	router.Use(echomiddleware.Recover())

	listing := router.Group("/products", echoguard.Middleware(s.listing))
	listing.GET("", h.list)
	listing.POST("", h.create)

	product := router.Group("/products/:id", echoguard.Middleware(s.product))
	product.GET("", h.show)
	product.PUT("", h.update)
	product.DELETE("", h.delete)

	router.GET("/products/:id/stock", h.showStock, echoguard.Middleware(s.stock))

	// Authentication goes first, because a hit skips everything after the pipeline.
	orders := router.Group("/me/orders", h.requireUser, echoguard.Middleware(s.orders))
	orders.GET("", h.listOrders)
	orders.POST("", h.placeOrder)

	cart := router.Group("/me/cart", h.requireUser, echoguard.Middleware(s.cart))
	cart.GET("", h.showCart)
	cart.POST("", h.changeCart)
	return router
}

type echoHandlers struct{ *shop }

func (h echoHandlers) list(c *echo.Context) error {
	page, err := h.db.products(c.Request().Context(), number(c.QueryParam("after")), number(c.QueryParam("limit")))
	c.Response().Header().Set("Cache-Tag", page.tags())
	return h.reply(c, http.StatusOK, page, err)
}

func (h echoHandlers) create(c *echo.Context) error {
	var in productInput
	if err := c.Bind(&in); err != nil {
		return err
	}
	p, err := h.createProduct(c.Request().Context(), in)
	if err == nil {
		c.Response().Header().Set("Location", p.url())
	}
	return h.reply(c, http.StatusCreated, p, err)
}

func (h echoHandlers) show(c *echo.Context) error {
	p, err := h.db.product(c.Request().Context(), number(c.Param("id")))
	return h.reply(c, http.StatusOK, p, err)
}

func (h echoHandlers) update(c *echo.Context) error {
	var in productInput
	if err := c.Bind(&in); err != nil {
		return err
	}
	p, err := h.db.updateProduct(c.Request().Context(), number(c.Param("id")), in)
	return h.reply(c, http.StatusOK, p, err)
}

func (h echoHandlers) delete(c *echo.Context) error {
	if err := h.deleteProduct(c.Request().Context(), number(c.Param("id"))); err != nil {
		return echo.NewHTTPError(explain(err))
	}
	return c.NoContent(http.StatusNoContent)
}

func (h echoHandlers) showStock(c *echo.Context) error {
	stock, err := h.db.stock(c.Request().Context(), number(c.Param("id")))
	return h.reply(c, http.StatusOK, stock, err)
}

func (h echoHandlers) listOrders(c *echo.Context) error {
	orders, err := h.db.orders(c.Request().Context(), userOf(c.Request()))
	c.Response().Header().Set("Cache-Control", "private")
	return h.reply(c, http.StatusOK, orders, err)
}

func (h echoHandlers) placeOrder(c *echo.Context) error {
	var in orderInput
	if err := c.Bind(&in); err != nil {
		return err
	}
	order, err := h.db.placeOrder(c.Request().Context(), userOf(c.Request()), in)
	return h.reply(c, http.StatusCreated, order, err)
}

func (h echoHandlers) showCart(c *echo.Context) error {
	cart, err := h.cartOf(c.Request().Context(), userOf(c.Request()))
	c.Response().Header().Set("Cache-Control", "private")
	return h.reply(c, http.StatusOK, cart, err)
}

func (h echoHandlers) changeCart(c *echo.Context) error {
	var in cartLine
	if err := c.Bind(&in); err != nil {
		return err
	}
	cart, err := h.putInCart(c.Request().Context(), userOf(c.Request()), in)
	return h.reply(c, http.StatusOK, cart, err)
}

func (h echoHandlers) requireUser(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c *echo.Context) error {
		r, err := h.authenticate(c.Response(), c.Request())
		if err != nil {
			return echo.NewHTTPError(explain(err))
		}
		c.SetRequest(r)
		return next(c)
	}
}

func (echoHandlers) reply(c *echo.Context, status int, body any, err error) error {
	if err != nil {
		return echo.NewHTTPError(explain(err))
	}
	return c.JSON(status, body)
}
